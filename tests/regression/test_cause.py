import pytest

from raiden_perf.model.software import Changes
from raiden_perf.regression.cause import Reruns, diagnose
from raiden_perf.regression.comparison import Paired

WOBBLE = (1.0, 1.01, 0.99, 1.005, 0.995, 1.0)


def arm(level, wobble=WOBBLE):
    return {number: level * each for number, each in enumerate(wobble)}


def diagnosed(new, old=None, *, changed=True, dropped=True, control=None):
    reruns = Reruns(
        "higher", 100, 80, dropped, Changes(build_only=changed), new, old or {}, control
    )
    found = diagnose(reruns, out_of=3, min_effect_pct=2.5)
    return found.cause, found.settled


@pytest.mark.parametrize(
    ("new", "old", "cause"),
    [(80, 100, "build"), (64, 80, "build"), (80, 80, "environment"), (100, 100, "noise")],
)
def test_two_builds_tell_code_from_machine(new, old, cause):
    assert diagnosed(arm(new), arm(old, WOBBLE[::-1])) == (cause, True)


def test_an_unchanged_build_is_the_environment_unless_the_drop_is_excluded():
    assert diagnosed(arm(80), changed=False) == ("environment", True)
    assert diagnosed(arm(84), changed=False) == ("environment", True)
    assert diagnosed(arm(100), changed=False) == ("noise", True)
    assert diagnosed(arm(100, (1.5, 0.7, 1)), changed=False) == ("environment", False)


def test_an_old_build_that_is_gone_leaves_the_cause_unknown():
    assert diagnosed(arm(80)) == ("unknown", True)


def test_wide_intervals_and_unfinished_reruns_are_unknown_and_want_more_rounds():
    assert diagnosed(arm(90, (1.3, 0.7, 1.2, 0.8, 1, 1)), arm(100)) == ("unknown", False)
    assert diagnosed(arm(80, (1,)), arm(100, (1,))) == ("unknown", False)
    assert diagnosed({}, changed=False) == ("unknown", False)


def test_the_engine_is_not_blamed_when_the_frameworks_own_copy_slowed_as_much():
    def with_control(level):
        return diagnosed(arm(80), arm(100), control=Paired(arm(level), arm(50), "higher"))

    assert with_control(50) == ("build", True)
    assert with_control(40) == ("unknown", True)


def test_a_night_within_its_limits_is_never_put_down_to_the_environment():
    assert diagnosed(arm(80), arm(80), dropped=False) == ("noise", True)
    assert diagnosed(arm(80), arm(100), dropped=False) == ("build", True)
