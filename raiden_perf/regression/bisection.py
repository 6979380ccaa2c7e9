"""The search for the builds that brought a loss. Builds are places in a range, from 0.

Halving is quick and may go astray in noise. So nothing is reported on its word: the two builds
that it ends with are held against each other in new rounds, by the build check's own test.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from raiden_perf.errors import RunError
from raiden_perf.model.base import Model
from raiden_perf.model.limits import Limits
from raiden_perf.regression import comparison
from raiden_perf.regression.comparison import Comparison, Paired
from raiden_perf.regression.scale import loss_of
from raiden_perf.regression.screening import open_series

#: The fewest rounds of a halving, in the first search and in the one after it has gone astray.
_HALVING_ROUNDS = (4, 12)
_LONGEST_HALVING_ROUNDS = 32
_HALVING_ERROR_RATE = 0.05
#: A loss gets the first for its size, by which the search steers.
_SIZING_ROUNDS, _LONGEST_CHECK_ROUNDS = 8, 60
#: Another culprit is looked for if this much of the loss is left.
_UNEXPLAINED_LOSS = loss_of(4)


class Question(Model):
    """An experiment that the search needs."""

    purpose: Literal["reproduce", "halve", "verify"]
    old: int
    new: int
    #: None are all. The search follows the first.
    series: tuple[str, ...] = ()
    #: For `halve`: the loss over the range whose middle is `new`.
    loss: float = 0
    fewest_rounds: int = 0

    @property
    def may_fail(self) -> bool:
        """Whether it runs a case on a build in the middle that may not have run it before."""
        return self.purpose == "halve" or (self.purpose == "verify" and len(self.series) > 1)


class Answer(Model):
    #: By the series' name. After `halve`, `slower` means that `new` has most of the loss.
    compared: dict[str, Comparison] = {}
    #: Why the builds could not be measured. After `halve`, the fault is the new one's.
    failure: str = ""

    @property
    def slower(self) -> dict[str, Comparison]:
        return {name: each for name, each in self.compared.items() if each.outcome == "slower"}


class BisectionStep(Model):
    """A question that has been answered."""

    question: Question
    answer: Answer
    #: The builds' ids; their sources where the new one could not be made.
    old_build: str
    new_build: str
    #: None if it never came to an experiment.
    experiment_id: str | None = None


class UnansweredError(Exception):
    """What `ask` raises if it has no answer. The search then ends with what it has."""


class _OtherCaseFailsError(Exception):
    """Halving follows one series, so it may end at a build that cannot give the others."""


@dataclass(frozen=True)
class Finding:
    """A loss that came after one build, and no later than another."""

    old: int
    new: int
    #: The two builds held against each other, in the series that were slower.
    slower: dict[str, Comparison]
    #: Why the range is no narrower. Empty for a culprit.
    reason: str = ""
    #: Where the search had come to when it ran out of time, which nothing has verified.
    likely: tuple[int, int] | None = None


@dataclass
class Search:
    """Give it the same answers again and it asks the same questions, which is how it resumes."""

    ask: Callable[[Question], Answer]
    findings: list[Finding] = field(default_factory=list)
    #: Why each build was left out that was.
    skipped: dict[int, str] = field(default_factory=dict)

    def run(self, old: int, new: int, series: tuple[str, ...] = ()) -> None:
        try:
            answer = self.ask(Question(purpose="reproduce", old=old, new=new, series=series))
        except UnansweredError:
            return
        if answer.slower:
            self._explain(Finding(old, new, answer.slower))

    def _explain(self, whole: Finding) -> None:
        try:
            found = self._narrow(whole)
        except _OtherCaseFailsError:
            series = _surest_first(whole.slower)
            for part in (series[: len(series) // 2], series[len(series) // 2 :]):
                self._explain(replace(whole, slower={name: whole.slower[name] for name in part}))
            return
        if not found:
            return
        self._add(found)
        if left := _unexplained(whole.slower, found.slower):
            for ends in ((whole.old, found.old), (found.new, whole.new)):
                if ends[0] < ends[1]:
                    self.run(*ends, left)

    def _add(self, found: Finding) -> None:
        """Series that were followed apart may end at the same builds."""
        for place, known in enumerate(self.findings):
            if (known.old, known.new, known.reason) == (found.old, found.new, found.reason):
                self.findings[place] = replace(known, slower=known.slower | found.slower)
                return
        self.findings = sorted([*self.findings, found], key=lambda each: each.new)

    def _narrow(self, whole: Finding) -> Finding | None:
        """None if the loss has gone, or never was."""
        series = _surest_first(whole.slower)
        old, new = whole.old, whole.new
        try:
            for rounds in _HALVING_ROUNDS:
                old, new, loss = whole.old, whole.new, whole.slower[series[0]].loss
                while self._middle(old, new) is not None:
                    old, new, loss = self._halve(old, new, series[0], loss, rounds)
                held = self._verify(old, new, series)
                if series[0] in held.slower:
                    reason = "the builds between do not build or run" if new > old + 1 else ""
                    return Finding(old, new, held.slower, reason)
            held = self._verify(whole.old, whole.new, series)
        except UnansweredError:
            return Finding(whole.old, whole.new, whole.slower, "the budget is spent", (old, new))
        if held.slower:
            reason = "no one build in it was slower than the one before, so the loss may be gradual"
            return Finding(whole.old, whole.new, held.slower, reason)
        # Rounds that could not tell do not take back those that could.
        again, first = held.compared[series[0]], whole.slower[series[0]]
        if again.outcome == "inconclusive" and (again.low or 0) <= (first.ratio or 1):
            return replace(whole, reason="the later rounds were too few or too noisy to narrow it")
        return None

    def _verify(self, old: int, new: int, series: tuple[str, ...]) -> Answer:
        held = self.ask(Question(purpose="verify", old=old, new=new, series=series))
        if held.failure:
            raise _OtherCaseFailsError
        return held

    def _middle(self, old: int, new: int) -> int | None:
        usable = (place for place in range(old + 1, new) if place not in self.skipped)
        return min(usable, key=lambda place: abs(2 * place - old - new), default=None)

    def _halve(
        self, old: int, new: int, series: str, loss: float, rounds: int
    ) -> tuple[int, int, float]:
        """The half that has most of the loss, and how much it has."""
        middle = self._middle(old, new)
        assert middle is not None
        answer = self.ask(
            Question(
                purpose="halve",
                old=old,
                new=middle,
                series=(series,),
                loss=loss,
                fewest_rounds=rounds,
            )
        )
        if answer.failure:
            self.skipped[middle] = answer.failure
            return old, new, loss
        found = answer.compared[series]
        if found.outcome == "slower":
            return old, middle, (loss + found.loss) / 2
        has_some = found.high is not None and found.high < 1
        return middle, new, loss - found.loss * has_some


def replay(builds: int, steps: Sequence[BisectionStep]) -> tuple[Search, Question | None]:
    """What the steps have found, and the next question unless the search is over."""
    left, unanswered = list(steps), []

    def ask(question: Question) -> Answer:
        if left and left[0].question == question:
            return left.pop(0).answer
        unanswered.append(question)
        raise UnansweredError

    search = Search(ask)
    search.run(0, builds - 1)
    if left:
        raise RunError("another release of raiden-perf began this bisection; start it again")
    return search, next(iter(unanswered), None)


def assess(
    question: Question, pairs: Mapping[str, Paired], limits: Limits
) -> tuple[Answer, list[str]]:
    """What the rounds so far answer, and the series that want more of them."""
    if question.purpose == "halve":
        [series] = question.series
        found, is_clear = _assess_halving(question, pairs[series].losses())
        return Answer(compared={series: found}), [] if is_clear else [series]
    names = [name for name in question.series or pairs if name in pairs]
    tests = comparison.count_tests(pairs[name] for name in names)
    compared = {
        name: comparison.compare_one(pairs[name], tests, limits.for_series(name)) for name in names
    }
    wanted = [n for n in open_series(compared) if compared[n].rounds < _LONGEST_CHECK_ROUNDS]
    if question.purpose == "verify" and compared[names[0]].outcome in ("same", "faster"):
        wanted = []
    answer = Answer(compared=compared)
    return answer, [n for n, each in answer.slower.items() if each.rounds < _SIZING_ROUNDS] + wanted


def _assess_halving(question: Question, losses: list[float]) -> tuple[Comparison, bool]:
    rounds = len(losses)
    if rounds < 2:
        return Comparison(rounds, "inconclusive"), False
    found, half = comparison.interval(losses, _HALVING_ERROR_RATE), question.loss / 2
    # With a culprit in each half, either will do.
    is_shared = found.low > 0 and found.high < question.loss and rounds > 2 * question.fewest_rounds
    is_clear = is_shared or not found.low <= half <= found.high
    is_done = rounds >= _LONGEST_HALVING_ROUNDS or (is_clear and rounds >= question.fewest_rounds)
    return Comparison.of(rounds, "slower" if found.centre > half else "same", found), is_done


def _surest_first(slower: Mapping[str, Comparison]) -> tuple[str, ...]:
    """The surest loss is the quickest to follow."""
    return tuple(sorted(slower, key=lambda name: slower[name].high or 1))


def _unexplained(
    whole: Mapping[str, Comparison], found: Mapping[str, Comparison]
) -> tuple[str, ...]:
    return tuple(
        name
        for name, total in whole.items()
        if name not in found or total.loss - found[name].loss > _UNEXPLAINED_LOSS
    )
