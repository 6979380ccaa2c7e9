"""What keeps something from being fine, how bad each such thing is, and how it is said."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from raiden_perf.errors import ExitStatus
from raiden_perf.model.words import counted
from raiden_perf.store.outcomes import WHOLE as WHOLE

#: The worst first. docs/detection.md says what each means.
State = Literal[
    "refused",
    "failed",
    "series_changed",
    "regressed",
    "slower",
    "not_excluded",
    "unfinished",
    "unjudged",
    "stale",
    "absent",
    "known",
    "not_cleared",
    "suspect",
    "retried",
    "incomplete",
    "muted",
    "excluded",
    "noisy",
    "inconclusive",
    "no_data",
    "no_baseline",
    "watched",
    "ok",
]
_RANKS: tuple[State, ...] = get_args(State)
_LEAST_THAT_FAILS = _RANKS.index("absent")

_HEADLINES: dict[State, str] = {
    "refused": "The request was refused",
    "failed": "{subject} failed",
    "series_changed": "{series} moved to another link or hardware",
    "regressed": "{series} regressed, in {incidents}",
    "slower": "The new build is slower in {series}",
    "not_excluded": "Not passed: a loss is not excluded in {series}",
    "unfinished": "Last night's run has not finished",
    "unjudged": "{series} not judged yet",
    "stale": "No fresh data from {pools}",
    "absent": "{series} of the imported history stopped coming",
    "known": "Nothing new, but {series} still regressed, in {incidents}",
    "not_cleared": "No confirmed regression, but the new build is not cleared",
    "suspect": "No confirmed regression, but {series} to watch",
    "retried": "No regression, but a first attempt failed",
    "incomplete": "{series} of the night before went unmeasured",
    "muted": "Nothing new, but {series} still slow under a muted alert",
    "excluded": "Last night was excluded, so it was not judged",
    "noisy": "No regression found, but {series} too noisy to tell",
    "inconclusive": "Not found slower, but {series} inconclusive",
    "no_data": "No data from {pools} yet",
    "no_baseline": "{judged} fine, {count} with no baseline yet",
    "watched": "{series} only watched, so no loss in them would raise an alert",
    "ok": "{subject} is fine",
}


@dataclass(frozen=True)
class Concern:
    state: State
    #: Empty where it is of no one pool.
    pool: str
    message: str
    run_id: str = ""
    #: The names of the series that it is about.
    series: tuple[str, ...] = ()
    incident_ids: tuple[int, ...] = ()
    #: In place of the state's usual one.
    headline: str = ""
    #: Of its incidents, those that have opened or gained an alert since the last regressed night.
    new_incident_ids: tuple[int, ...] = ()

    @property
    def exit_status(self) -> ExitStatus:
        if self.state in ("regressed", "slower"):
            return ExitStatus.REGRESSION
        fails = _RANKS.index(self.state) <= _LEAST_THAT_FAILS
        return ExitStatus.FAILED if fails else ExitStatus.OK

    def __str__(self) -> str:
        return f"{self.pool}: {self.message}" if self.pool else self.message


@dataclass(frozen=True)
class Status:
    """It is fine only if it has no concern at all. Some concerns still let it pass."""

    #: The worst first.
    concerns: tuple[Concern, ...]
    #: How many series of each pool were found to be fine.
    judged: dict[str, int]
    subject: str = "Last night"
    #: When time alone would change it, as data grows old and mutes run out.
    expires_at: datetime | None = None

    def __post_init__(self) -> None:
        ranked = sorted(self.concerns, key=lambda concern: _RANKS.index(concern.state))
        object.__setattr__(self, "concerns", tuple(ranked))

    @property
    def state(self) -> State:
        return self.concerns[0].state if self.concerns else "ok"

    @property
    def exit_status(self) -> ExitStatus:
        return self.concerns[0].exit_status if self.concerns else ExitStatus.OK

    @property
    def cause(self) -> str:
        """Why it does not pass; empty if it does."""
        status = self.exit_status
        return "; ".join(str(c) for c in self.concerns if status and c.exit_status == status)

    @property
    def headline(self) -> str:
        worst = self.of(self.state)
        judged = sum(self.judged.values())
        if worst and all(concern.headline for concern in worst):
            return worst[0].headline
        if self.state == "no_baseline" and not judged:
            return "No baseline yet"
        count = len({name for concern in worst for name in concern.series})
        incidents = {number for concern in worst for number in concern.incident_ids}
        if self.state == "regressed" and not incidents:
            return f"{counted(count, 'series')} regressed, unless tonight's reruns show otherwise"
        return _HEADLINES[self.state].format(
            subject=self.subject,
            count=count,
            series=counted(count, "series"),
            judged=counted(judged, "series"),
            incidents=counted(len(incidents), "open incident"),
            pools=", ".join(sorted({concern.pool for concern in worst})),
        )

    @property
    def new_incident_ids(self) -> set[int]:
        return {number for concern in self.concerns for number in concern.new_incident_ids}

    @property
    def pools(self) -> list[str]:
        return sorted({*self.judged, *(concern.pool for concern in self.concerns)} - {""})

    def of(self, *states: State) -> list[Concern]:
        return [concern for concern in self.concerns if concern.state in states]

    def of_pool(self, pool: str) -> "Status":
        if pool == WHOLE:
            return self
        own = tuple(concern for concern in self.concerns if concern.pool in (pool, ""))
        return Status(own, {pool: self.judged.get(pool, 0)}, self.subject, self.expires_at)
