"""Suites: TOML files of cases, in which a list of values makes a case of each."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, get_args

from pydantic import Field

from raiden_perf.errors import UsageError, suggest
from raiden_perf.model.base import Model, parse
from raiden_perf.model.cases import BaseCase, Case, benchmark_names, case_type
from raiden_perf.model.pools import Framework
from raiden_perf.model.series import Slot
from raiden_perf.model.serving import with_geometry
from raiden_perf.model.user_files import read_toml
from raiden_perf.resources import bundled

FRAMEWORKS: tuple[Framework, ...] = get_args(Framework)
#: Combinations of values, each of which is a case for every framework that fits it.
_MAX_TABLE_CASES, _MAX_SUITE_CASES = 10_000, 50_000


class _SuiteFile(Model):
    description: str = ""
    #: The default of every case.
    sampling: dict[str, Any] = Field(default_factory=dict)
    cases: list[dict[str, Any]] = Field(min_length=1)


class Suite(Model):
    name: str
    description: str = ""
    #: For every framework, whether a pool has it or not.
    all_cases: tuple[Case, ...]

    def cases(
        self, frameworks: Iterable[str | None], filters: Sequence[str] = ()
    ) -> tuple[Case, ...]:
        """The cases to run, each framework's and library's together, so that it is loaded once.

        A case is kept if its label holds any of the filters, in which `*` is any text.
        """
        available = {None, *frameworks}
        cases = [case for case in self.all_cases if case.framework in available]
        filters = [text for text in filters if text.strip()]
        for text in filters:
            if not any(_matches(case, text) for case in cases):
                example = f"; labels look like {cases[0].label}" if cases else ""
                raise UsageError(f"no case of the suite {self.name} matches '{text}'{example}")
        if filters:
            cases = [case for case in cases if any(_matches(case, text) for text in filters)]
        processes = list(dict.fromkeys(case.process for case in cases))
        cases.sort(key=lambda case: processes.index(case.process))
        cases.sort(key=lambda case: (None, *FRAMEWORKS).index(case.framework))
        return tuple(_without_repeated_baselines(cases))


def bundled_suites() -> list[str]:
    return sorted(path.stem for path in bundled("suites").glob("*.toml"))


def load_suite(name_or_path: str | Path) -> Suite:
    """Read a bundled suite by its name, or any suite by its path."""
    name = str(name_or_path)
    # Unlike pathlib's, these do not raise for an unknown user or too long a name.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if name in bundled_suites():
        path = bundled("suites") / f"{name}.toml"
    elif not path.suffix and len(path.parts) < 2 and not os.path.isfile(path):  # noqa: PTH113
        raise UsageError(f"there is no suite '{name}'; {suggest(name, bundled_suites())}")
    file: _SuiteFile = parse(_SuiteFile, read_toml(path), str(path))
    sources = [f"{path}: case {number}" for number in range(1, len(file.cases) + 1)]
    count = sum(map(_combinations, map(_axes, file.cases, sources)))
    if count > _MAX_SUITE_CASES:
        raise UsageError(
            f"{path}: its tables make {count:,} cases, and a suite may have {_MAX_SUITE_CASES:,}"
        )
    cases: dict[str, Case] = {}
    for table, source in zip(file.cases, sources, strict=True):
        own: dict[str, Any] = parse(
            dict[str, Any], table.get("sampling", {}), f"{source}: sampling"
        )
        for case in expand({**table, "sampling": file.sampling | own}, source, path.parent):
            if cases.setdefault(case.label, case) != case:
                raise UsageError(f"{source}: {case.label} is there already, with other settings")
    return Suite(name=path.stem, description=file.description, all_cases=tuple(cases.values()))


def _axes(table: dict[str, Any], source: str) -> dict[str, list[Any]]:
    """The values that each of a table's keys takes."""
    benchmark = str(table.get("benchmark", "")).replace("-", "_")
    if benchmark not in benchmark_names():
        problem = f"unknown benchmark '{benchmark}'" if benchmark else "it names no benchmark"
        raise UsageError(f"{source}: {problem}; {suggest(benchmark, benchmark_names())}")
    kind = case_type(benchmark)
    axes = {key: _values(kind, key, value) for key, value in table.items()}
    axes["benchmark"] = [benchmark]
    if empty := [key for key, values in axes.items() if not values]:
        raise UsageError(f"{source}: {empty[0]} is an empty list")
    if _combinations(axes) > _MAX_TABLE_CASES:
        raise UsageError(f"{source}: its lists make more than {_MAX_TABLE_CASES} cases")
    return axes


def _combinations(axes: dict[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def expand(matrix: dict[str, Any], source: str, folder: Path = Path()) -> list[Case]:
    """A case for each combination of a table's values; without `framework`, for each that fits."""
    axes = _axes(matrix, source)
    kind = case_type(axes["benchmark"][0])
    cases: list[Case] = []
    for values in itertools.product(*axes.values()):
        try:
            fields = with_geometry(dict(zip(axes, values, strict=True)), folder)
        except UsageError as error:
            raise UsageError(f"{source}: {error}") from None
        for framework in (
            [fields["framework"]] if "framework" in fields else kind.frameworks_for(fields)
        ):
            cases.append(parse(kind, fields | {"framework": framework}, source))
    return cases


def _values(kind: type[BaseCase], key: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    is_one = kind.takes_list(key) and not all(isinstance(item, list | tuple) for item in value)
    return [value] if is_one else value


def _matches(case: Case, text: str) -> bool:
    # The command line spells a benchmark's name with a dash.
    text = text.lower().replace(case.benchmark.replace("_", "-"), case.benchmark)
    return fnmatchcase(case.label.lower(), f"*{text}*")


def _without_repeated_baselines(cases: Iterable[Case]) -> Iterator[Case]:
    """Two engines on one geometry share their baselines, since a slot has one result a night."""
    planned: set[Slot] = set()
    for case in cases:
        if planned.intersection(case.slots()):
            case = case.without_controls()
        planned.update(case.slots())
        yield case
