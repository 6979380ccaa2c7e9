"""What a run's profiled rounds showed, for a terminal, a script or a pull request."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from raiden_perf.model.profiles import Profile
from raiden_perf.model.results import Result
from raiden_perf.model.units import format_time
from raiden_perf.regression.profiles import FrameChange, top_frames
from raiden_perf.report.text import markdown_text, one_line
from raiden_perf.store.operations import Attempt, Experiment
from raiden_perf.store.results import StoredResult, read_results

_TOP_FRAMES = 5


@dataclass(frozen=True)
class SeriesProfiles:
    """One series under both builds."""

    series: str
    #: The mean call while it was profiled.
    before_s: float
    after_s: float
    #: The baseline's and the candidate's, of each member and profiler that both have.
    pairs: list[tuple[Profile, Profile]]

    @cached_property
    def top_frames(self) -> list[FrameChange]:
        """Many threads may wait for the same thing, so a member's longest wait speaks for all."""
        found: dict[object, FrameChange] = {}
        for change in top_frames(self.pairs, self.before_s, self.after_s):
            found.setdefault(change.member if change.state == "waiting" else change, change)
        return list(found.values())[:_TOP_FRAMES]

    @property
    def heading(self) -> str:
        times = " -> ".join(map(format_time, (self.before_s, self.after_s)))
        return f"{self.series}: {times} a call"

    def lines(self) -> list[str]:
        return [_frame_line(change) for change in self.top_frames] or ["No frame grew."]


@dataclass(frozen=True)
class BuildProfiles:
    pool: str
    baseline: str
    candidate: str
    #: The one that slowed most comes first.
    series: list[SeriesProfiles]
    #: Why a profiler, a case or a build gave nothing.
    problems: list[str]

    @property
    def heading(self) -> str:
        return f"Where {self.candidate} spends more time than {self.baseline} on {self.pool}"


def read_profiles(connection: sa.Connection, run_id: str) -> list[BuildProfiles]:
    stored = defaultdict(list)
    for entry in read_results(connection, run_id, kind="profile"):
        stored[entry.batch.trial and entry.batch.trial.experiment_id].append(entry)
    found = []
    for each in Experiment.read(connection, run_id=run_id, purpose="profile"):
        newest = {
            trial.arm: attempt
            for attempt in Attempt.read(connection, run_id=run_id, purpose="profile")
            if (trial := attempt.turns[0].trial) and trial.experiment_id == each.id
        }
        problems = [
            f"{last.build.id} could not be profiled: {last.cause}"
            for last in newest.values()
            if last.cause
        ]
        problems += [problem for entry in stored[each.id] for problem in _problems(entry)]
        series = sorted(_series(stored[each.id]), key=lambda one: one.before_s / one.after_s)
        if not (series or problems):
            problems = ["the profiled rounds did not finish"]
        builds = (each.baseline.id if each.baseline else "", each.candidate.id)
        found.append(BuildProfiles(each.pool, *builds, series, list(dict.fromkeys(problems))))
    return found


def as_text(profiles: Sequence[BuildProfiles]) -> list[str]:
    lines = []
    for each in profiles:
        lines += ["", f"{one_line(each.heading)}:"]
        for series in each.series:
            lines += [one_line(series.heading), *(f"  {one_line(t)}" for t in series.lines())]
        lines += [f"Not profiled: {one_line(problem)}" for problem in each.problems]
    return lines[1:]


def as_markdown(profiles: Sequence[BuildProfiles]) -> list[str]:
    lines = []
    for each in profiles:
        lines += ["", f"{markdown_text(each.heading)}:", ""]
        for series in each.series:
            lines += [f"- {markdown_text(series.heading)}"]
            lines += [f"  - {markdown_text(line)}" for line in series.lines()]
        lines += [f"- Not profiled: {markdown_text(problem)}" for problem in each.problems]
    return lines


def as_json(profiles: Sequence[BuildProfiles]) -> list[dict[str, Any]]:
    def described(series: SeriesProfiles) -> dict[str, Any]:
        times = {"before_s": series.before_s, "after_s": series.after_s}
        return {"series": series.series, **times, "top_frames": [*map(asdict, series.top_frames)]}

    return [vars(each) | {"series": [*map(described, each.series)]} for each in profiles]


def _series(stored: Sequence[StoredResult]) -> Iterator[SeriesProfiles]:
    arms: dict[str, dict[str, Result]] = defaultdict(dict)
    for entry in stored:
        if entry.batch.trial:
            arms[entry.series][entry.batch.trial.arm] = entry.result
    for name, own in arms.items():
        old, new = own.get("baseline"), own.get("candidate")
        if old and new and old.summary and new.summary:
            pairs = [
                (first, second)
                for first in old.call_profiles
                for second in new.call_profiles
                if (first.member, first.profiler) == (second.member, second.profiler)
                and not (first.problem or second.problem)
            ]
            if pairs:
                means_s = (summary.mean_ns / 1e9 for summary in (old.summary, new.summary))
                yield SeriesProfiles(name, next(means_s), next(means_s), pairs)


def _problems(entry: StoredResult) -> Iterator[str]:
    result, build = entry.result, entry.batch.build
    case = f"{result.benchmark}/{result.case_name}"
    if result.status != "ok":
        yield f"{case} is {result.status} on {build}: {result.reason}"
    elif not result.samples_ns:
        yield f"{case} times its own calls"
    elif not result.call_profiles:
        yield f"{build} brings a worker that is too old to profile"
    for profile in result.call_profiles:
        if profile.problem:
            yield f"{profile.profiler} on the {profile.member}: {profile.problem}"


def _frame_line(change: FrameChange) -> str:
    state = f", {change.state}" if change.state else ""
    where = f"{change.profiler} on the {change.member}"
    return f"+{format_time(change.added_s)} {change.frame}{state} [{where}]"
