import json
from xml.etree import ElementTree

import pytest

from raiden_perf.errors import ExitStatus
from raiden_perf.model.requests import BuildCheckRequest
from raiden_perf.pipeline import attempts
from raiden_perf.providers.local import LocalPool
from raiden_perf.report.comparison import as_json, as_markdown, read_comparison
from raiden_perf.report.junit import as_junit
from raiden_perf.store import open_store
from tests.support.pipeline import QUICK_CASE, query
from tests.support.sites import CASES, Site


@pytest.fixture
def check(tmp_path, monkeypatch):
    """`speed(slot, round)` is the new build's. It gives the comparison."""

    def run(speed, cases=CASES, extra=(), **params):
        def measure(_, attempt, slot):
            if attempt.trial.arm == "baseline":
                return {}
            found = speed(slot, attempt.trial.experiment_round)
            return found if isinstance(found, dict) else {"value": 1e9 * found}

        site = Site(store, tmp_path, monkeypatch, cases=cases, extra=extra)
        site.measure = measure
        builds = {"build": site.wheel("new"), "against": site.wheel("old")}
        return read_comparison(store, site.night(request=BuildCheckRequest, **builds, **params))

    with open_store() as store:
        yield run


def is_first(slot):
    return "x4-" in slot.case_name


def one_is_noisy(slot, round):
    return [0.7, 1.4][round % 2] if is_first(slot) else 1


def marks(comparison):
    root = ElementTree.fromstring(as_junit(comparison))
    return [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def test_a_loss_that_is_not_excluded_passes_but_the_last_line_names_it(check):
    found = check(one_is_noisy, budget_s=1e-6)
    assert found.exit_status == ExitStatus.OK
    assert "A loss of 10% is NOT excluded in h2h" in found.summary()
    assert found.summary().count("(up to") == 1
    assert [row.rounds for row in found.rows] == [6, 4]
    assert marks(found) == [3, 0, 0, 1]


def test_the_gate_fails_for_a_loss_that_is_not_excluded(check):
    found = check(one_is_noisy, budget_s=1e-6, require_conclusive=True)
    assert found.exit_status == ExitStatus.FAILED
    assert found.cause == "a: a loss of 10% is not excluded in 1 series"
    assert found.summary().startswith("Not passed: 1 inconclusive, 1 same.")
    assert marks(found) == [3, 1, 0, 0]
    assert len(json.loads(json.dumps(as_json(found)))["not_excluded"]) == 1
    assert query("SELECT state FROM v_runs") == [("not_excluded",)]


@pytest.mark.parametrize(("tolerance_pct", "status"), [(30, 0), (1, 3)])
def test_the_gate_passes_once_the_tolerance_is_excluded(check, tolerance_pct, status):
    gate = {"require_conclusive": True, "tolerance_pct": tolerance_pct}
    found = check(lambda _, round: [0.97, 1.03][round % 2], budget_s=1e-6, **gate)
    assert found.exit_status == status
    assert ("is excluded in every series" in found.summary()) == (not status)


def test_a_slower_series_leads_the_markdown_with_both_figures_and_the_rest_is_folded(check):
    found = check(lambda slot, _: 0.8 if is_first(slot) else 1, require_conclusive=True)
    assert found.exit_status == ExitStatus.REGRESSION
    shown, folded = as_markdown(found).split("<details><summary>1 more series</summary>")
    assert "| 1.00 GB/s | 800 MB/s | 0.800× | 0.80–0.80 | 4 | wire | slower |" in shown
    assert "| same |" in folded
    assert marks(found) == [3, 1, 0, 0]


@pytest.mark.parametrize(("is_one_machine", "ratios"), [(True, [0.8, 0.8]), (False, [0.64, 1])])
def test_the_sides_of_dma_are_judged_together_only_on_one_machine(
    check, monkeypatch, is_one_machine, ratios
):
    monkeypatch.setattr(LocalPool, "is_this_machine", is_one_machine)
    cases = [{"benchmark": "dma", "shape": [2, 8, 128], "num_layers": 1, "baselines": False}]
    found = check(
        lambda slot, _: 0.64 if (slot.role, slot.metric) == ("sender", "h2d_bandwidth") else 1,
        cases,
    )
    assert [row.ratio for row in found.rows] == pytest.approx([*ratios, 1, 1])


def test_a_series_own_limit_counts(check):
    limits = {"limits": {"series": [{"pattern": "*x4-*", "min_effect_pct": 30}]}}
    found = check(lambda *_: 0.8, extra=limits)
    assert {is_first(row): row.outcome for row in found.rows} == {True: "same", False: "slower"}


def test_a_failed_case_is_an_error_whatever_its_reason_holds(check):
    failed = {"status": "failed", "reason": "<b>\x1b[31m&"}
    found = check(lambda slot, _: failed if is_first(slot) else 1, require_conclusive=True)
    assert found.summary().startswith("Failed: ")
    assert marks(found)[2] == 1


def test_all_cases_are_screened_and_the_suspicious_get_the_rounds(check):
    cases = [QUICK_CASE | {"num_blocks": count} for count in range(4, 10)]

    def speed(slot, round):
        return (0.8 if is_first(slot) else 1) * [0.99, 1.01][round % 2]

    found = check(speed, cases)
    assert [(row.outcome, row.rounds) for row in found.rows[:1]] == [("slower", 10)]
    assert sorted(row.rounds for row in found.rows) == [2, 2, 2, 2, 10, 10]
    assert query("SELECT COUNT(*) FROM attempts WHERE purpose = 'compare'") == [(2,)]


def test_a_provider_that_runs_one_build_a_job_gets_the_same_rounds(check, monkeypatch):
    monkeypatch.setattr(attempts, "RunsTurns", type(None))
    assert check(lambda *_: 0.8).exit_status == ExitStatus.REGRESSION
    arms = query("SELECT DISTINCT round, arm FROM v_measurements ORDER BY round")
    assert "".join(arm[0] for _, arm in arms) == "cbbccbbc"
    assert query("SELECT COUNT(*) FROM attempts WHERE purpose = 'compare'") == [(8,)]
