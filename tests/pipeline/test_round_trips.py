"""A preflight's one block through every engine and dtype."""

import json

import pytest

from raiden_perf.bench.worker.round_trips import one_block_cases
from raiden_perf.model.suites import load_suite
from tests.support.cli import cli
from tests.support.pipeline import QUICK_CASE, Night, configure, running_first, statuses

DMA = {"benchmark": "dma", "shape": [4, 2, 64], "num_layers": 2, "dtype": ["fp8", "fp32"]}
#: Gloo's process dies, and fp8 arrives changed.
FAULTS = """
import os, sys
from raiden_perf import _native

class Crash:
    def find_spec(name, path=None, target=None):
        if name == "torch":
            os.abort()

sys.meta_path.insert(0, Crash)
verify = _native.verify_pattern

def flip_and_verify(cache, *args, **kwargs):
    if cache.layer(0).shape == (1, 128):
        cache.layer(0)[0, 77] ^= 0xFF
    return verify(cache, *args, **kwargs)

_native.verify_pattern = flip_and_verify
"""


def test_every_engine_and_dtype_of_a_suite_gets_one_small_block():
    def kinds(cases):
        return {(c.benchmark, c.engine, c.framework, getattr(c, "dtype", "")) for c in cases}

    cases = load_suite("tpu").cases(["jax", "torch"], ["dma", "h2h", "d2d-read"])
    small = one_block_cases(cases)
    assert kinds(small) == kinds(cases)
    assert len(small) == len(kinds(cases))
    assert all(case.payload_bytes == case.block_bytes <= 2**24 for case in small)


@pytest.mark.full
def test_doctor_passes_the_default_suite(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, suite="cpu", frameworks=["numpy", "jax", "torch"])
    found = json.loads(cli("doctor", "--json").stdout)
    assert {each["level"] for each in found if each["check"] == "round trip"} == {"ok"}


@pytest.mark.full
def test_doctor_names_each_engine_that_is_absent_corrupts_or_crashes(tmp_path, monkeypatch):
    cases = [DMA, *(QUICK_CASE | {"engine": name} for name in ("gloo", "tpu_sync", "native"))]
    configure(tmp_path, monkeypatch, cases, env=running_first(tmp_path, FAULTS))
    done = cli("doctor", "--json")
    assert done.returncode == 3
    found = {
        (each["level"], each["message"])
        for each in json.loads(done.stdout)
        if (each["check"], each["role"]) == ("round trip", "receiver")
    }
    assert {message for level, message in found if level == "ok"} == {
        "dma native numpy fp32: one block arrived intact",
        "h2h native: one block arrived intact",
    }
    corrupt, crashed, absent = sorted(message for level, message in found if level == "error")
    assert corrupt.startswith("dma native numpy fp8: corrupt")
    assert crashed.startswith("h2h gloo did not finish")
    assert "tpu_sync is not installed" in absent


@pytest.mark.full
def test_a_night_warns_of_a_failed_round_trip_and_measures_the_rest(tmp_path, monkeypatch, caplog):
    cases = [QUICK_CASE | {"engine": name} for name in ("tpu_sync", "native")]
    configure(tmp_path, monkeypatch, cases, round_trips=True, attempts=1)
    caplog.set_level("INFO", "raiden_perf.progress")
    night = Night().take("lease", "provision", "preflight")
    assert "warning: receiver: h2h tpu_sync: failed" in caplog.text
    assert night.finish().status == 3
    assert [status for _, status in statuses()] == ["failed", "ok"]
