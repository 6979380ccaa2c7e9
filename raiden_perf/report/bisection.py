"""A bisection's outcome, for a terminal or a script."""

from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from rich.console import Console

from raiden_perf.errors import ExitStatus, RunError
from raiden_perf.model.requests import DEFAULT_TOLERANCE_PCT
from raiden_perf.model.words import counted
from raiden_perf.regression.bisection import BisectionStep, replay
from raiden_perf.regression.comparison import Comparison
from raiden_perf.report import profiles
from raiden_perf.report.profiles import BuildProfiles
from raiden_perf.store import Store
from raiden_perf.store.bisections import Bisection, BisectionFinding, names_of_series
from raiden_perf.store.runs import get_run


@dataclass(frozen=True)
class BisectionReport:
    run_id: str
    exit_status: ExitStatus
    cause: str
    #: None if the run failed before it had a range.
    bisection: Bisection | None
    #: Each culprit or range, in the range's order, with the worst of its series first.
    findings: list[list[BisectionFinding]]
    series_names: dict[int, str]
    #: Of each culprit, and the build before it.
    profiles: list[BuildProfiles]

    @property
    def steps(self) -> list[BisectionStep]:
        stored = self.bisection.steps if self.bisection else ()
        return [BisectionStep.model_validate(step) for step in stored]

    @property
    def culprits(self) -> list[str]:
        """The one with the largest loss first."""
        worst = sorted((own[0] for own in self.findings), key=lambda each: each.ratio or 1)
        return [each.culprit for each in worst if each.culprit]

    @property
    def skipped(self) -> dict[str, str]:
        halvings = (step for step in self.steps if step.question.purpose == "halve")
        return {step.new_build: step.answer.failure for step in halvings if step.answer.failure}

    @property
    def is_complete(self) -> bool:
        return bool(self.bisection and not replay(len(self.bisection.sources), self.steps)[1])

    def summary(self) -> str:
        if self.exit_status == ExitStatus.FAILED:
            return f"Failed: {self.cause}. The same command goes on from here."
        more = "" if self.is_complete else " The budget is spent; the same command goes on."
        if self.culprits:
            noun = "Culprits" if len(self.culprits) > 1 else "Culprit"
            return f"{noun}: {', '.join(self.culprits)}.{more}"
        if self.findings:
            return f"No culprit: {'; '.join(own[0].in_words() for own in self.findings)}.{more}"
        last = self.steps[-1].answer.compared.values()
        worst_pct = max(100 * (1 - (each.low or 0)) for each in last)
        left_open = f" One of up to {worst_pct:.0f}% is not excluded." if worst_pct > 0 else ""
        if worst_pct >= DEFAULT_TOLERANCE_PCT:
            left_open += " More rounds (--budget-s) or a quieter machine would settle that."
        return f"Could not reproduce a loss.{left_open}"


def read_bisection(store: Store, run_id: str) -> BisectionReport:
    with store.read() as connection:
        run = get_run(connection, run_id)
        if run is None or run.exit_status is None:
            raise RunError(f"the run {run_id} has not finished")
        bisection = next(iter(Bisection.read(connection, run_id=run_id)), None)
        rows = BisectionFinding.read(connection, bisection_id=bisection.id) if bisection else []
        names = names_of_series(connection, [row.series_id for row in rows])
        profiled = profiles.read_profiles(connection, run_id)
    findings = [list(own) for _, own in groupby(rows, key=lambda row: row.number)]
    return BisectionReport(
        run_id, ExitStatus(run.exit_status), run.cause, bisection, findings, names, profiled
    )


def print_bisection(report: BisectionReport, console: Console) -> None:
    lines = []
    if found := report.bisection:
        builds = counted(len(found.sources), "build")
        lines.append(f"{builds} from {found.good_build} to {found.bad_build}, on {found.pool}")
    lines += [f"Left out {build}: {why}" for build, why in report.skipped.items()]
    for own in report.findings:
        first = own[0]
        reason = f" ({first.reason})" if first.reason else ""
        lines.append(f"{first.up_to_build} against {first.after_build}{reason}:")
        lines += [f"  {report.series_names[row.series_id]}  {_size(row)}" for row in own]
    for line in (*lines, *profiles.as_text(report.profiles), report.summary()):
        console.print(line, soft_wrap=True)


def as_json(report: BisectionReport) -> dict[str, Any]:
    found = report.bisection
    return {
        "run_id": report.run_id,
        "exit_status": int(report.exit_status),
        "cause": report.cause,
        "outcome": found.outcome if found else "unfinished",
        "summary": report.summary(),
        "good": found and found.good_build,
        "bad": found and found.bad_build,
        "culprit": next(iter(report.culprits), None),
        "culprits": report.culprits,
        "complete": report.is_complete,
        "findings": [
            {"series": report.series_names[row.series_id]}
            | row.model_dump(exclude={"bisection_id", "series_id", "number"})
            for own in report.findings
            for row in own
        ],
        "skipped": report.skipped,
        "profiles": profiles.as_json(report.profiles),
        "steps": [
            {
                "purpose": step.question.purpose,
                "build": step.new_build,
                "against_build": step.old_build,
                "series": _as_tables(step.answer.compared),
            }
            for step in report.steps
        ],
    }


def _as_tables(compared: dict[str, Comparison]) -> dict[str, dict[str, Any]]:
    return {name: asdict(each) for name, each in compared.items()}


def _size(row: BisectionFinding) -> str:
    loss, least, most = (100 * (1 - (x or 0)) for x in (row.ratio, row.ratio_high, row.ratio_low))
    return f"{loss:.1f}% slower ({least:.1f} to {most:.1f}%), in {row.rounds} rounds"
