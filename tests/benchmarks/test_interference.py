import threading
import time

import pytest

from raiden_perf.benchmarks import attention
from raiden_perf.benchmarks.interference import InterferenceCase
from raiden_perf.timing.flows import Flow
from tests.support.cli import cli
from tests.support.groups import run_group
from tests.support.jobs import QUICK

CASE = InterferenceCase(
    tokens=256, num_layers=1, seq_len=2048, num_heads=2, num_kv_heads=2, head_dim=32, sampling=QUICK
)


def beside_reads(monkeypatch, spoil, steps=4):
    """Each read lasts for some steps, whose outputs pass through `spoil`."""
    reading, stepped = threading.Event(), threading.Semaphore(0)
    run, kernel = Flow.run, attention._KERNELS["torch"]()

    def held_run(self):
        reading.set()
        for _ in range(steps):
            assert stepped.acquire(timeout=60)
        times = run(self)
        reading.clear()
        return times

    def attend(*arrays):
        if not reading.is_set():
            return kernel(*arrays)
        output = spoil(kernel(*arrays))
        stepped.release()
        return output

    monkeypatch.setattr(Flow, "run", held_run)
    monkeypatch.setitem(attention._KERNELS, "torch", lambda: attend)
    [results] = run_group(CASE)
    return results


def test_only_the_steps_during_a_read_bear_its_cost(monkeypatch):
    results = beside_reads(monkeypatch, lambda output: (time.sleep(0.04), output)[1], steps=6)
    during, alone = results["latency"], results["latency_alone"]
    assert {(each.status, each.verified) for each in results.values()} == {("ok", True)}
    assert during.value > 0.04 > alone.value
    assert len(during.samples_ns) == len(alone.samples_ns)
    assert during.details["slowdown"] == pytest.approx(during.value / alone.value)
    assert len(results["bandwidth"].samples_ns) == 3


def test_an_output_that_a_read_has_damaged_is_corrupt(monkeypatch):
    for result in beside_reads(monkeypatch, lambda output: -output).values():
        assert (result.status, "away from the reference" in result.reason) == ("corrupt", True)


def test_reads_that_hold_no_step_give_no_figure(monkeypatch):
    ended, run, kernel = threading.Event(), Flow.run, attention._KERNELS["torch"]()
    arm = Flow.plan
    ended.set()
    monkeypatch.setattr(Flow, "plan", lambda self, batch: (ended.clear(), arm(self, batch)))
    monkeypatch.setattr(Flow, "run", lambda self: (run(self), ended.set())[0])

    def outlasting(*arrays):
        ended.wait(60)
        time.sleep(0.02)
        return kernel(*arrays)

    monkeypatch.setitem(attention._KERNELS, "torch", lambda: outlasting)
    [results] = run_group(CASE)
    assert "steps of attention fitted within a read" in results["latency"].reason


def test_attentions_flags_are_checked():
    done = cli("bench", "interference", "--num-kv-heads", 5)
    assert (done.returncode, "multiple of" in done.stderr) == (2, True)
