import json
from types import SimpleNamespace

import pytest

from raiden_perf.errors import ExitStatus
from raiden_perf.model.cases import case_type
from raiden_perf.model.results import Result, ResultDocument
from raiden_perf.pipeline.slices import merge_slices, most_slices
from raiden_perf.store import open_store
from tests.support.pipeline import QUICK_CASE, Night, configure, query, running_first
from tests.support.sites import Site


def h2h(num_blocks=4, **sampling):
    fields = QUICK_CASE | {"num_blocks": num_blocks, "sampling": sampling}
    return case_type("h2h").model_validate(fields)


def document(case, value, **fields):
    usual = {"status": "ok", "value": value, "unit": "B/s", "better": "higher", "verified": True}
    result = Result(**case.slots()[0].model_dump(), **usual | {"samples_ns": (1, 2)} | fields)
    return ResultDocument(results=(result,))


def merged(cases, turns, *, is_over):
    every = SimpleNamespace(case_indexes=range(len(cases)))
    attempt = SimpleNamespace(cases=cases, turns=[every] * len(turns))
    return [each.results[0] for each in merge_slices(attempt, turns, is_over=is_over)]


def test_the_value_is_that_of_the_middle_slice_and_all_samples_are_kept():
    case = h2h()
    [found] = merged([case], [[document(case, value)] for value in (9, 2, 10)], is_over=False)
    assert (found.value, found.details["slice_values"], found.summary.count) == (9, [9, 2, 10], 6)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": "corrupt", "value": None}, ("corrupt", True)),
        ({"status": "failed", "value": None}, ("failed", True)),
        ({"verified": False}, ("ok", False)),
    ],
)
def test_good_slices_hide_no_bad_one(fields, expected):
    case = h2h()
    turns = [[document(case, 1)], [document(case, **{"value": 3} | fields)], [document(case, 1)]]
    [found] = merged([case], turns, is_over=True)
    assert (found.status, found.verified) == expected


def test_only_the_case_in_which_a_worker_died_loses_its_slices():
    cases = [h2h(4), h2h(5), h2h(6)]
    turns = [[document(case, 1) for case in cases], [document(cases[0], 1)], []]
    assert merged(cases, turns, is_over=False) == []
    kept = merged(cases, turns, is_over=True)
    assert [each.case_name for each in kept] == [cases[0].name, cases[2].name]


def test_the_number_of_slices_follows_from_what_a_slice_costs():
    assert most_slices(h2h(), has_accelerator=False) == 5
    assert most_slices(h2h(), has_accelerator=True) == 1
    assert most_slices(h2h(slices=3), has_accelerator=True) == 3
    assert most_slices(h2h(budget_s=0.3), has_accelerator=False) == 1
    assert most_slices(h2h(num_blocks=2**24), has_accelerator=False) == 1


@pytest.mark.full
def test_a_steady_case_gets_fewer_slices_than_a_noisy_one(tmp_path, monkeypatch):
    sampling = {"slices": 4, "min_samples": 40, "max_samples": 100}
    cases = [QUICK_CASE | {"num_blocks": count, "sampling": sampling} for count in (4, 8)]
    with open_store() as store:
        site = Site(store, tmp_path, monkeypatch, cases=cases, confirm_budget_s=0)
        site.measure = lambda *seen: {
            "value": 1e9 + 3e8 * (site.runs % 3) * ("x8-" in seen[2].case_name)
        }
        for _ in range(7):
            last = site.night()
    [(turns, sliced)] = query(
        f"SELECT turns, cases FROM attempts WHERE run_id = '{last}' AND purpose = 'measure'"
    )
    assert [turn["case_indexes"] for turn in json.loads(turns)] == [[0, 1], [1], [0, 1], [1]]
    assert [case["sampling"]["min_samples"] for case in json.loads(sliced)] == [20, 10]


@pytest.mark.full
def test_a_night_measures_each_slice_in_a_fresh_process_of_one_worker(tmp_path, monkeypatch):
    note_processes = f"""
import os
from raiden_perf import _native
def client(*args, real=_native.BlockClient):
    if args[0].num_blocks > 1:
        print(os.getppid(), os.getpid(), file=open({str(tmp_path / "processes")!r}, "a"))
    return real(*args)
_native.BlockClient = client
"""
    cases = [QUICK_CASE | {"sampling": {"slices": 3}}]
    configure(tmp_path, monkeypatch, cases, env=running_first(tmp_path, note_processes))
    night = Night()
    assert night.finish().status == ExitStatus.OK
    [stored] = night.results()
    assert len(stored.result.details["slice_values"]) == 3
    assert len(night.attempts("measure")) == 1
    lines = (tmp_path / "processes").read_text().splitlines()
    workers, children = zip(*map(str.split, lines), strict=True)
    assert (len(set(workers)), len(set(children))) == (1, 3)
