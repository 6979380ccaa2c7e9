"""A pool's figures as terminal tables: one for each benchmark, a row for each case."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from typing import TypeVar

from rich.table import Column, Table
from rich.text import Text

from raiden_perf.model.cases import BASELINES, find_case_type
from raiden_perf.model.hops import HOPS, ROLE_OF_HOP
from raiden_perf.model.members import ROLES
from raiden_perf.model.series import ANY_METRIC
from raiden_perf.model.units import format_gbps, format_value
from raiden_perf.model.words import percent
from raiden_perf.report.night import Figure, marks, worst_state
from raiden_perf.report.reads import find_reads
from raiden_perf.report.text import one_line
from raiden_perf.store.rows import SlotRow

Key = TypeVar("Key", bound=Hashable)

COLOURS = {
    **dict.fromkeys(("corrupt", "failed", "missing", "unverified", "regressed"), "red"),
    **dict.fromkeys(("suspect", "unjudged", "noisy"), "yellow"),
    **dict.fromkeys(("ok", "improved"), "green"),
}
_WORDS = {"no_baseline": "no baseline", "unjudged": "not judged", "noisy": "too noisy"}
#: The copies that a read from device to device makes.
_COPIES = [(f"{hop}_bandwidth", role) for hop, role in ROLE_OF_HOP.items()]
_ON_EITHER_SIDE = {(metric, role) for metric, _ in _COPIES for role in ROLES}
_ABSENT = "-"
_GAP = 2


def grouped(figures: Iterable[Figure], key: Callable[[Figure], Key]) -> dict[Key, list[Figure]]:
    groups = defaultdict(list)
    for figure in figures:
        groups[key(figure)].append(figure)
    return groups


def pool_tables(figures: list[Figure], width: int) -> Iterator[Table]:
    """The hops come before the read that they make up. A benchmark with no value has no table."""
    shares = {read.series_id: read.share for read in find_reads(figures)}
    for benchmark in sorted({figure.benchmark for figure in figures}, key=_place_among_tables):
        own = [figure for figure in figures if figure.benchmark == benchmark]
        if any(figure.value is not None for figure in own):
            caveats = ", ".join(sorted({mark for figure in own for mark in marks(figure)}))
            title = f"{benchmark} ({caveats})" if caveats else benchmark
            if all((figure.metric, figure.role) in _ON_EITHER_SIDE for figure in own):
                yield _dma_table(title, own)
            elif _has_fixed_metrics(benchmark) and len({each.metric for each in own}) <= 2:
                yield _case_table(title, own, shares, width)
            else:
                yield _figure_table(title, own)


def _place_among_tables(benchmark: str) -> tuple[int, str]:
    kind = find_case_type(benchmark)
    if kind and (hops := [metric.hop for metric in kind.metrics.values() if metric.hop]):
        return HOPS.index(hops[0]), benchmark
    return len(HOPS) + (not kind or not kind.hops), benchmark


def _has_fixed_metrics(benchmark: str) -> bool:
    kind = find_case_type(benchmark)
    return kind is not None and ANY_METRIC not in kind.metrics


def _figure_table(title: str, figures: list[Figure]) -> Table:
    """A row for each figure, where the cases have no metrics in common, or too many for columns."""
    table = _table(title, ["value"])
    for figure in figures:
        value = _value([figure], figure.metric)
        _add_row(
            table, case_label(figure, figure.framework, figure.metric), [value], _verdict([figure])
        )
    return table


def _case_table(
    title: str, figures: list[Figure], shares: dict[int, float | None], width: int
) -> Table:
    rows = grouped(figures, lambda figure: case_label(figure, figure.framework))
    firsts = [own[0] for own in rows.values()]
    verdicts = [_verdict(own) for own in rows.values()]
    columns = {
        metric: [_value(own, metric) for own in rows.values()]
        for metric in grouped(figures, lambda figure: figure.metric)
    }
    if firsts[0].role == "pair" and firsts[0].unit == "B/s":
        columns[""] = [format_gbps(each.value) if each.value else _ABSENT for each in firsts]
    if firsts[0].id in shares:
        known = (shares[figure.id] for figure in firsts)
        columns["of ceiling"] = [f"{share:.0%}" if share else _ABSENT for share in known]
    texts: list[Sequence[Sized]] = [
        [title, *rows],
        *([name, *cells] for name, cells in columns.items()),
        verdicts,
    ]
    if sum(max(map(len, column)) + _GAP for column in texts) - _GAP > width:
        # The rate in Gbps says nothing new, so it gives way before a name has to.
        columns.pop("", None)
    table = _table(title, list(columns))
    for label, verdict, *cells in zip(rows, verdicts, *columns.values(), strict=True):
        _add_row(table, label, cells, verdict)
    return table


def _value(figures: list[Figure], metric: str) -> str:
    own = (each for each in figures if each.metric == metric and each.value is not None)
    return next((format_value(figure.value, figure.unit) for figure in own), _ABSENT)


def _dma_table(title: str, figures: list[Figure]) -> Table:
    """Frameworks side by side. A row's verdict is the worst of all the series of its case."""
    frameworks = grouped(figures, lambda figure: figure.framework)
    table = _table(f"{title}, D2H/H2D GB/s", list(frameworks))
    gains = defaultdict(list)
    for case in grouped(figures, lambda figure: (figure.case_name, figure.cache_mode)).values():
        copies = [figure for figure in case if figure.engine in BASELINES]
        engines = [figure for figure in case if figure.engine not in BASELINES]
        for label, own in grouped(engines, case_label).items():
            cells = []
            for framework in frameworks:
                rates = [_best_rate(own, framework, copy) for copy in _COPIES]
                cells.append(_pair(rate and format_value(rate / 1e9, "") for rate in rates))
                for copy, rate in zip(_COPIES, rates, strict=True):
                    if rate and (plain := _best_rate(copies, framework, copy)):
                        gains[framework, copy].append(rate / plain)
            _add_row(table, label, cells, _verdict([*own, *copies]))
    if gains:
        cells = [_pair(_gain(gains[name, copy]) for copy in _COPIES) for name in frameworks]
        _add_row(table, "vs framework's own copy", cells, Text())
    return table


def _best_rate(figures: list[Figure], framework: str, copy: tuple[str, str]) -> float | None:
    own = (
        each for each in figures if (each.framework, (each.metric, each.role)) == (framework, copy)
    )
    return max((figure.value for figure in own if figure.value), default=None)


def _gain(ratios: list[float]) -> str | None:
    return f"{statistics.median(ratios):.1f}x" if ratios else None


def _pair(texts: Iterable[object]) -> str:
    return "/".join(str(text or _ABSENT) for text in texts)


def case_label(figure: SlotRow, *more: str) -> str:
    """A case, with its engine and cache mode where they are not the usual ones."""
    kind = find_case_type(figure.benchmark)
    engine = "" if kind and figure.engine == kind.model_fields["engine"].default else figure.engine
    cache_mode = "" if figure.cache_mode == "warm" else figure.cache_mode
    return " ".join(filter(None, (figure.case_name, *more, engine, cache_mode)))


def _verdict(figures: list[Figure]) -> Text:
    state = worst_state(figures)
    changes = [each.change_pct for each in figures if each.state == state]
    known = [change for change in changes if change is not None]
    shows_change = known and state != "no_baseline" and (state != "ok" or len(figures) <= 2)
    words = [_WORDS.get(state, state), *([percent(max(known, key=abs))] if shows_change else [])]
    return Text(" ".join(words), COLOURS.get(state, ""))


def _table(title: str, headings: Sequence[str]) -> Table:
    """Where the terminal is narrow, only the cases' names give way."""
    return Table(
        Column(Text(one_line(title)), overflow="fold"),
        *(Column(Text(one_line(name)), justify="right", no_wrap=True) for name in headings),
        Column("verdict", no_wrap=True),
        box=None,
        pad_edge=False,
    )


def _add_row(table: Table, label: str, cells: Sequence[str], verdict: Text) -> None:
    table.add_row(*(Text(one_line(text)) for text in (label, *cells)), verdict)
