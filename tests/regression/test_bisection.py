import math
import random

import pytest

from raiden_perf.model.limits import Limits
from raiden_perf.regression.bisection import Answer, Search, UnansweredError, assess
from raiden_perf.regression.comparison import Comparison, Paired


def search(losses, *, seed=0, sigma=0.03, broken=(), questions=1000, builds=64):
    """`losses` has, for each series, the share of the speed that each culprit costs."""
    noise, asked = random.Random(seed), []

    def measure(series, build):
        speed = math.prod(1 - loss for place, loss in losses[series].items() if place <= build)
        return speed * math.exp(noise.gauss(0, sigma) - 0.5 * (noise.random() < 0.02))

    def ask(question):
        asked.append(question)
        if len(asked) > questions:
            raise UnansweredError
        if question.new in broken:
            return Answer(failure="it does not build")
        pairs = {name: Paired({}, {}, "higher") for name in losses}
        while (assessed := assess(question, pairs, Limits()))[1]:
            for name, pair in pairs.items():
                for number in range(len(pair.new), len(pair.new) + 4):
                    pair.new[number] = measure(name, question.new)
                    pair.old[number] = measure(name, question.old)
        return assessed[0]

    found = Search(ask)
    found.run(0, builds - 1)
    return found


def culprits(found):
    return [each.new for each in found.findings if not each.reason]


def test_one_culprit_among_64_with_two_that_do_not_build_is_named_and_never_another():
    right = 0
    for seed in range(40):
        culprit, *others = random.Random(seed).sample(range(1, 63), 5)
        broken = [place for place in others if place != culprit - 1][:2]
        named = culprits(search({"a": {culprit: 0.1}, "b": {}}, seed=seed, broken=broken))
        assert named in ([], [culprit])
        right += bool(named)
    assert right >= 38


@pytest.mark.parametrize(
    "losses",
    [{"a": {10: 0.1, 50: 0.1}}, {"a": {10: 0.08, 50: 0.3}}, {"a": {50: 0.2}, "b": {10: 0.15}}],
)
def test_two_culprits_are_both_named(losses):
    named = [culprits(search(losses, seed=seed, sigma=0.02)) for seed in range(10)]
    assert all(set(each) <= {10, 50} for each in named)
    assert named.count([10, 50]) >= 9


def test_no_loss_is_not_reproduced():
    assert sum(bool(search({"a": {}}, seed=seed).findings) for seed in range(20)) == 0


def test_a_culprit_behind_a_build_that_does_not_run_gives_a_range():
    found = search({"a": {20: 0.2}}, broken=[19])
    [finding] = found.findings
    assert (finding.old, finding.new, list(found.skipped)) == (18, 20, [19])
    assert "do not build" in finding.reason


def test_a_gradual_loss_has_no_culprit():
    [finding] = search({"a": dict.fromkeys(range(1, 64), 0.004)}, sigma=0.01).findings
    assert (finding.old, finding.new) == (0, 63)
    assert "gradual" in finding.reason


def test_out_of_time_only_the_range_that_was_held_is_claimed():
    [finding] = search({"a": {20: 0.2}}, questions=3).findings
    assert (finding.old, finding.new, finding.likely) == (0, 63, (15, 31))


@pytest.mark.parametrize(("lowest_speed", "ranges"), [(0.5, [(0, 3)]), (0.9, [])])
def test_a_loss_that_was_shown_stands_unless_the_last_rounds_exclude_it(lowest_speed, ranges):
    def ask(question):
        if question.purpose == "reproduce":
            return Answer(compared={"a": Comparison(20, "slower", 0.8, 0.75, 0.85)})
        return Answer(compared={"a": Comparison(6, "inconclusive", 0.95, lowest_speed, 1.5)})

    found = Search(ask)
    found.run(0, 3)
    assert ([(each.old, each.new) for each in found.findings], culprits(found)) == (ranges, [])
