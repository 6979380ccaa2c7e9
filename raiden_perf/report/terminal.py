"""What a night ends with on the terminal: its figures, what needs a look, and its outcome."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from raiden_perf.errors import ExitStatus
from raiden_perf.model.words import counted, minute, percent
from raiden_perf.report.incidents import Alert, Incident, ranked, read_incidents, with_changes
from raiden_perf.report.night import NOT_VERIFIED, Figure, Night, marks, read_night, sensitivity
from raiden_perf.report.reads import find_reads
from raiden_perf.report.tables import COLOURS, case_label, grouped, pool_tables
from raiden_perf.report.text import change_in_words, one_line
from raiden_perf.status import Status, run_status
from raiden_perf.store import Store
from raiden_perf.store.alerts import open_on

#: How many names a finding lists. The dashboard has them all.
_LISTED = 4
_REASON_LIMIT = 600
_IMPLAUSIBLE_SHARE = 1.05


class _Printer:
    """Prints lines with nothing trailing, and never breaks a name, so that it can be copied."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def gap(self) -> None:
        self._console.print()

    def say(self, text: str, style: str = "", indent: str = "") -> None:
        lines = textwrap.wrap(
            one_line(text),
            self._console.width,
            initial_indent=indent,
            subsequent_indent=indent and indent + "  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        self._console.print(Text("\n".join(lines), style), soft_wrap=True)

    def finding(self, state: str, heading: str, items: Sequence[str]) -> None:
        self.say(heading, COLOURS.get(state, ""))
        for item in items[:_LISTED]:
            self.say(item, indent="  ")
        if len(items) > _LISTED:
            self.say(f"and {len(items) - _LISTED} more", indent="  ")

    def table(self, table: Table) -> None:
        for segments in self._console.render_lines(table, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self._console.print(line, soft_wrap=True)


def print_run(store: Store, run_id: str, console: Console) -> None:
    with store.read() as connection:
        night = read_night(connection, run_id)
        status = run_status(connection, run_id)
        pools = {figure.pool for figure in night.figures}
        open_incidents = read_incidents(connection, open_on(pools))
    out = _Printer(console)
    for pool, figures in grouped(night.figures, lambda figure: figure.pool).items():
        if any(figure.value is not None for figure in figures):
            out.say(_pool_heading(pool, night.run.suite, figures), "bold")
            for table in pool_tables(figures, console.width):
                out.gap()
                out.table(table)
            out.gap()
    new = [each for each in open_incidents if each.id in status.new_incident_ids]
    findings = [
        *_failures(night),
        *_incidents(night, new, are_new=True),
        *_concerns(status),
        *_changes(night),
        *_incidents(night, [each for each in open_incidents if each not in new], are_new=False),
        *_coverage(night),
        *_doubts(night),
    ]
    for finding in findings:
        out.finding(*finding)
    if findings:
        out.gap()
    state, outcome = _outcome(night, status)
    out.say(outcome, f"bold {COLOURS.get(state, '')}")


def _pool_heading(pool: str, suite: str, figures: list[Figure]) -> str:
    measured = [figure for figure in figures if figure.value is not None]
    builds = ", ".join(sorted({figure.build for figure in measured} - {""}))
    hardware = ", ".join(sorted({figure.hardware for figure in measured} - {""}))
    parts = (f"Pool {pool}", hardware, suite and f"suite {suite}", builds and f"build {builds}")
    return ", ".join(filter(None, parts))


_Finding = tuple[str, str, list[str]]


def _failures(night: Night) -> Iterator[_Finding]:
    for group in night.problems:
        amount = f"{counted(group.count, 'result')} on {group.pool}"
        reason = one_line(group.reason, _REASON_LIMIT)
        yield "failed", f"{group.label.upper()}: {amount}: {reason}", group.cases
    for pool in night.open_leases:
        advice = "`raiden-perf watchdog` releases them"
        yield "failed", f"STILL LEASED: the hosts of {pool}; {advice}", []


def _concerns(status: Status) -> Iterator[_Finding]:
    for concern in status.of("series_changed", "retried", "noisy"):
        label = concern.state.replace("_", " ").upper()
        colour = "failed" if concern.exit_status else "suspect"
        yield colour, f"{label}: {one_line(str(concern), _REASON_LIMIT)}", list(concern.series)


def _incidents(
    night: Night, open_incidents: list[Incident], *, are_new: bool
) -> Iterator[_Finding]:
    tonight = {figure.id: figure.change_pct for figure in night.figures}
    for incident in ranked(open_incidents):
        alerts = incident.open_alerts
        facts = (
            f"{'MUTED' if incident.state == 'muted' else 'REGRESSED'}: incident {incident.id} "
            f"on {incident.pool}, since {minute(incident.first_bad_at)}",
            "NEW tonight" if are_new else "already known" * (incident.state == "open"),
            incident.hop and f"hop {incident.hop}",
            f"cause {incident.cause_in_words}",
            f"build {incident.builds}",
            f"see `raiden-perf alerts show {alerts[0].id}`",
        )
        state = "regressed" if incident.state == "open" else "muted"
        lines = [_change_line(each) + _since(each, tonight.get(each.series_id)) for each in alerts]
        yield state, "; ".join(filter(None, facts)), lines


def _changes(night: Night) -> Iterator[_Finding]:
    meanings = {"suspect": "worse than usual, not confirmed", "improved": "better than before"}
    for state, meaning in meanings.items():
        changed = (figure for figure in night.figures if figure.state == state)
        for pool, figures in grouped(changed, lambda figure: figure.pool).items():
            figures.sort(key=lambda figure: -abs(figure.change_pct or 0))
            heading = f"{state.upper()}: {counted(len(figures), 'series')} on {pool} {meaning}"
            yield state, heading, [_change_line(each) + _rerun(each) for each in figures]
    uncleared = (figure for figure in night.figures if figure.is_uncleared)
    for pool, figures in grouped(uncleared, lambda figure: figure.pool).items():
        heading = (
            f"NOT CLEARED: the new build on {pool}, in {counted(len(figures), 'series')} too "
            "noisy for tonight's reruns; `raiden-perf compare` takes longer"
        )
        yield "suspect", heading, [f"{_change_line(each)}. {each.rerun_reason}" for each in figures]


def _change_line(row: Figure | Alert) -> str:
    """A figure or an alert, named in fewer words than its series has."""
    metric = row.metric.removesuffix("bandwidth").rstrip("_")
    side = "" if row.role == "pair" else row.role
    label = case_label(row, row.framework)
    return " ".join(filter(None, (change_in_words(row), row.benchmark, label, side, metric)))


def _since(alert: Alert, tonight_pct: float | None) -> str:
    """An alert outlasts the first good nights, which would else look like a mistake."""
    if tonight_pct is None or not alert.change_pct or tonight_pct / alert.change_pct >= 0.5:
        return ""
    return f"; tonight {percent(tonight_pct)}, not yet confirmed as a recovery"


def _rerun(figure: Figure) -> str:
    if not figure.rerun_cause:
        return ""
    return f"; rerun: cause {with_changes(figure.rerun_cause, figure.rerun_changes)}"


def _coverage(night: Night) -> Iterator[_Finding]:
    if night.vanished:
        amount = counted(len(night.vanished), "series")
        yield "suspect", f"VANISHED: {amount} of the night before, not tonight", night.vanished
    if night.started:
        amount = counted(len(night.started), "series")
        yield "suspect", f"STARTED ANEW: {amount} that the night before lacked", night.started
    said = {(group.pool, group.reason) for group in night.problems}
    unsupported = [figure for figure in night.figures if figure.state == "unsupported"]
    reasons = Counter(each.reason for each in unsupported if (each.pool, each.reason) not in said)
    for reason, count in reasons.most_common(_LISTED):
        yield "", f"Unsupported ({count}): {one_line(reason, _REASON_LIMIT)}", []


def _doubts(night: Night) -> Iterator[_Finding]:
    if night.warnings:
        example = one_line(night.warnings[0][0], _REASON_LIMIT)
        yield "", f"Warnings on {counted(len(night.warnings), 'result')}, such as: {example}", []
    if unverified := [e for e in night.figures if e.value is not None and NOT_VERIFIED in marks(e)]:
        names = ", ".join(sorted({figure.benchmark for figure in unverified}))
        amount = counted(len(unverified), "result")
        yield "", f"Not verified: {amount} of {names}, which cannot check the work it times.", []
    # An engine may well be faster than another's wire.
    reads = [read for read in find_reads(night.figures) if not read.ceiling_is_borrowed]
    if any((read.share or 0) > _IMPLAUSIBLE_SHARE for read in reads):
        doubt = "A read beat its ceiling: a hop's own case was disturbed, or differs from it."
        if any(figure.link == "loopback" for figure in night.figures):
            doubt += ' BBR slows h2h on loopback; a pool can set congestion_control = "cubic".'
        yield "", doubt, []


def _outcome(night: Night, status: Status) -> tuple[str, str]:
    """The state that colours the last paragraph, and its words."""
    counts = Counter(figure.state for figure in night.figures if figure.value is not None)
    words = {"no_baseline": "with no baseline yet", "unjudged": "not judged", "noisy": "too noisy"}
    tally = ", ".join(f"{n} {words.get(state, state)}" for state, n in counts.most_common())
    measured = f"{counted(counts.total(), 'result')} measured"
    caveats = sorted(
        {mark for figure in night.figures for mark in marks(figure)} - {"GPU", NOT_VERIFIED}
    )
    caveat = f" {' and '.join(caveats)} figures say nothing of a TPU." if caveats else ""
    summary = f"{measured}: {tally}." if tally else "Nothing was measured."
    summary = f"{summary} {sensitivity(night.figures)}".rstrip() + caveat
    if status.state == "series_changed":
        return "failed", f"The night FAILED: {status.headline}. {summary}"
    if status.exit_status == ExitStatus.FAILED:
        cause = night.run.cause or status.cause
        is_said = any(group.reason in cause for group in night.problems)
        cause = "" if is_said else one_line(cause, _REASON_LIMIT)
        return "failed", f"The night FAILED{cause and f' ({cause})'}. {summary}"
    if status.exit_status == ExitStatus.REGRESSION:
        alerts = sum(len(concern.series) for concern in status.of("regressed"))
        return "regressed", f"REGRESSION: {counted(alerts, 'open alert')}. {summary}"
    if status.state in ("known", "watched"):
        return "suspect", f"{status.headline}. {summary}"
    if status.state == "no_baseline" and counts.keys() == {"no_baseline"}:
        why = "later nights are judged against this one"
        checked = all(figure.verified for figure in night.figures if figure.value is not None)
        return "", f"No baseline yet: {measured}{' and verified' * checked}; {why}.{caveat}"
    if status.state == "ok":
        return "ok", f"No regression. {summary}"
    but = {
        "not_cleared": ", but the new build is not cleared",
        "retried": ", but a first attempt failed",
        "incomplete": f", but {status.concerns[0].message}",
    }.get(status.state, "")
    return "" if status.state == "no_baseline" else "suspect", f"No open alert{but}. {summary}"
