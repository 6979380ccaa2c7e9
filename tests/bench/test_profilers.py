"""The real profilers, on this process."""

import ctypes
import os
import subprocess
import time

import pytest

from raiden_perf.model.profiles import MAX_DEPTH, MAX_STACKS, Profile
from raiden_perf.regression.profiles import top_frames
from raiden_perf.timing.loop import Iteration, TimedCall
from raiden_perf.timing.profilers import CallProfiler, profilers_for, py_spy
from tests.support.needs import need_profilers

LIBRARY = """
#include <chrono>
#include <thread>
namespace engine {
[[gnu::noinline]] void planted(int ms) {
  std::this_thread::sleep_for(std::chrono::milliseconds(ms));
}
}
extern "C" void in_a_thread(int ms) { std::thread([=] { engine::planted(ms); }).join(); }
"""


def profile(*calls, framework=None, times=25):
    """Each call's profiles and mean time. Longer sleeps come before and after the calls."""
    with CallProfiler("sender", profilers_for(framework, holds_clock=True), 1) as profiler:
        watched = [profiler.watch(n, TimedCall(call, check=print)) for n, call in enumerate(calls)]
        spent_s = [0.0] * len(calls)
        for number in range(times):
            for index, timed in enumerate(watched):
                start_s = time.monotonic()
                timed.call(Iteration(number, 0, 0))
                spent_s[index] += time.monotonic() - start_s
            time.sleep(0.015)
    return [(profiler.profiles(index), own_s / times) for index, own_s in enumerate(spent_s)]


def top_frame(before, after):
    (old, before_s), (new, after_s) = profile(before, after)
    assert [each.problem for each in old] == ["", ""]
    return top_frames(list(zip(old, new, strict=True)), before_s, after_s)[0]


def planted(seconds):
    time.sleep(seconds)


@pytest.mark.full
def test_a_sleep_in_python_is_charged_to_its_function():
    need_profilers()
    top = top_frame(lambda _: planted(0), lambda _: planted(0.01))
    assert (top.frame, top.profiler) == ("planted (tests/bench/test_profilers.py)", "py-spy")
    assert 0.005 < top.added_s < 0.1


@pytest.mark.full
def test_a_sleep_in_a_native_thread_is_charged_to_its_function_not_to_those_that_wait(tmp_path):
    need_profilers()
    path = tmp_path / "libengine.so"
    compiler = ["g++", "-O2", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
    subprocess.run(compiler, input=LIBRARY, text=True, check=True)
    run = ctypes.CDLL(path).in_a_thread
    top = top_frame(lambda _: run(0), lambda _: run(10))
    assert (top.frame, top.state) == ("engine::planted (libengine)", "asleep")
    assert 0.009 < top.added_s < 0.1


@pytest.mark.full
@pytest.mark.parametrize(("framework", "operation"), [("jax", "sort"), ("torch", "aten::sort")])
def test_a_frameworks_trace_has_the_operations_of_each_call(framework, operation):
    library = pytest.importorskip({"jax": "jax.numpy"}.get(framework, framework))
    values = library.arange(20_000) % 97
    calls = (lambda _: float(values.sum()), lambda _: float(library.argsort(values).sum()))
    traces = [own[0] for own, _ in profile(*calls, framework=framework, times=3)]
    assert [(each.profiler, each.problem) for each in traces] == [(framework, "")] * 2
    without, with_sort = ({name for frames, _ in t.stacks for name in frames} for t in traces)
    assert without
    assert operation in with_sort - without


def test_a_profiler_that_is_refused_or_absent_says_so_and_the_calls_go_on(tmp_path, monkeypatch):
    refusing = tmp_path / "py-spy"
    refusing.write_text("#!/bin/sh\necho 'Permission Denied' >&2; exit 1\n")
    refusing.chmod(0o755)
    monkeypatch.setattr(py_spy, "_executable", lambda: str(refusing))
    monkeypatch.setitem(os.environ, "PATH", str(tmp_path))
    made = []
    [((first, second), _)] = profile(made.append, times=2)
    assert len(made) == 2
    assert "Permission Denied (it needs the right to ptrace)" in first.problem
    assert second.problem == "perf is not installed on the host"


def test_a_profile_is_cut_to_size_and_keeps_its_total():
    stacks = {(*["deep" * 999] * 99, f"leaf{number}\x1b"): 1.0 for number in range(2 * MAX_STACKS)}
    cut = Profile.of("sender", "perf", stacks).stacks
    assert (len(cut), sum(own_s for _, own_s in cut)) == (MAX_STACKS + 1, 2 * MAX_STACKS)
    assert (len(cut[0][0]), cut[0][0][-1]) == (MAX_DEPTH, "leaf0\\x1b")
