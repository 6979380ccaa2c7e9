import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

from raiden_perf.benchmarks.d2d_load import D2dLoadCase
from raiden_perf.engines.native import NativeRead
from raiden_perf.model.members import Member, members_of
from raiden_perf.timing import flows
from raiden_perf.timing.flows import Flow, Load
from raiden_perf.timing.loop import Iteration
from tests.support.cli import cli
from tests.support.groups import run_group
from tests.support.jobs import QUICK
from tests.support.nights import STEADY, Pool

SMALL = {"num_layers": 2, "token_shape": (1, 2, 33), "page_tokens": 4, "token_mix": "4:3,20"}
FLAGS = ("--num-layers=1", "--token-shape=1,2,8", "--budget-s=0.01", "--iterations=2")
STALL_S = 0.2


def load(**fields):
    return D2dLoadCase(**{**SMALL, "sampling": QUICK, **fields})


def test_a_load_gives_three_series_and_enough_reads_for_its_tail():
    case = load(concurrency=4, scatter=True, cache_mode="rotate", rotating_buffer_size=2)
    [results] = run_group(case)
    assert [result.slot for result in results.values()] == list(case.slots())
    assert {(each.status, each.verified) for each in results.values()} == {("ok", True)}
    rate, median, tail = (results[name] for name in ("bandwidth", "p50_latency", "p99_latency"))
    assert len(tail.samples_ns) == 6 * 64, "three batches were asked for, too few for a p99"
    assert (median.value, tail.value) == (
        np.median(tail.samples_ns) / 1e9,
        sorted(tail.samples_ns)[-4] / 1e9,
    )
    assert rate.payload_bytes == (48 * 4 + 16 * 20) * 2 * 132
    assert rate.value == pytest.approx(rate.payload_bytes / np.median(rate.samples_ns) * 1e9)
    sizes = tail.details["by_tokens"]
    assert [(row["reads"], row["p99_ns"]) for row in sizes.values()] == [(288, None), (96, None)]


def plant_stalls(monkeypatch, sleep):
    start = NativeRead.start

    def stalling(self, move):
        sleep(STALL_S if move.number % 100 == 0 else 0)
        start(self, move)

    monkeypatch.setattr(NativeRead, "start", stalling)


def test_a_real_stall_shows_in_the_tail_alone(monkeypatch):
    plant_stalls(monkeypatch, time.sleep)
    [results] = run_group(load(concurrency=2, requests=100))
    assert results["p99_latency"].value > STALL_S > 4 * results["p50_latency"].value


def test_a_stall_in_one_read_of_a_hundred_regresses_the_tail_and_not_the_median(store, monkeypatch):
    """The reads are real. Their clock only ticks when it is read, so that the nights agree."""
    now_ns = 0

    def advance(seconds):
        nonlocal now_ns
        now_ns += round(seconds * 1e9)
        return now_ns

    monkeypatch.setattr(flows, "time", SimpleNamespace(perf_counter_ns=lambda: advance(0.001)))
    case = load(concurrency=1, requests=100)
    [good] = run_group(case)
    plant_stalls(monkeypatch, advance)
    [bad] = run_group(case)
    pool = Pool(store)
    for results, percent in [*((good, each) for each in STEADY[:10]), (bad, 100)]:
        latencies = (results["p50_latency"], results["p99_latency"])
        pool.night([e.model_copy(update={"value": e.value * percent / 100}) for e in latencies])
    assert sorted(pool.verdicts()[-2:]) == ["ok", "regressed"]
    [(series, state)] = pool.alerts("series, state")
    assert ("/p99_latency/" in series, state) == (True, "open")
    assert bad["p99_latency"].value == pytest.approx(good["p99_latency"].value + STALL_S)


class Simulated:
    """A server that takes reads in turn, 1 ms each, on a clock of its own."""

    def __init__(self, stalled_read):
        self.now_ns, self.free_at_ns, self.ends_ns, self.most = 0, 0, {}, 0
        self.cache, self.ids = self, np.arange(1000, dtype=np.uint32)
        self._until_stall = stalled_read

    def block_set(self, _):
        return self

    def start(self, move):
        # As when the caller itself is held up: the reads behind it are not even begun.
        self.now_ns += 200_000_000 * (self._until_stall == 0)
        self._until_stall -= 1
        self.ends_ns[move.number] = self.free_at_ns = max(self.free_at_ns, self.now_ns) + 1_000_000
        self.most = max(self.most, len(self.ends_ns))

    def take_ended(self, timeout_s):
        limit_ns = self.now_ns + max(round(timeout_s * 1e9), 1)
        self.now_ns = max(self.now_ns, min([limit_ns, *self.ends_ns.values()]))
        ended = [number for number, end_ns in self.ends_ns.items() if end_ns <= self.now_ns]
        return [number for number in ended if self.ends_ns.pop(number)]


def simulate(monkeypatch, stalled_read=-1, **fields):
    server = Simulated(stalled_read)
    flow = Flow(server, Load((1,) * 1000, **fields), 0, scatter=False, timeout_s=1)
    flow.plan(Iteration(0, 0, 0))
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter_ns", lambda: server.now_ns)
        return server, np.array(flow.run().latencies_ns) / 1e6


def test_reads_are_timed_from_when_they_were_due_so_a_stall_shows_its_queue(monkeypatch):
    _, calm_ms = simulate(monkeypatch, request_rate=100)
    _, stalled_ms = simulate(monkeypatch, 500, request_rate=100)
    assert np.percentile(calm_ms, 99) < 3
    assert np.percentile(stalled_ms, 99) > 80
    assert np.median(stalled_ms) == np.median(calm_ms) == 1


def test_the_concurrency_is_held_and_never_passed(monkeypatch):
    server, latencies_ms = simulate(monkeypatch, concurrency=7)
    assert (server.most, np.median(latencies_ms), server.now_ns) == (7, 7, 10**9)


def test_arrivals_are_poisson_and_follow_from_the_seed():
    def schedule(seed=0, batch=0, flow=0):
        return Load((1,) * 5000, request_rate=250, seed=seed).schedule(batch, flow)

    order, due_ns = schedule()
    gaps_s = np.diff(due_ns) / 1e9
    assert sorted(order) == list(range(5000))
    assert [gaps_s.mean(), gaps_s.std()] == pytest.approx([1 / 250] * 2, rel=0.05)
    assert schedule() == (order, due_ns)
    assert all(other[1] != due_ns for other in (schedule(1), schedule(batch=1), schedule(flow=1)))


def test_a_rate_that_is_not_served_is_warned_of():
    [results] = run_group(load(request_rate=1e6, requests=124))
    assert "of the 1e+06 reads a second were served" in results["p99_latency"].warnings[-1]


@pytest.mark.full
def test_the_slowest_member_is_named_and_a_spare_member_waits(monkeypatch):
    run = Flow.run

    def slow_to_one_receiver(self):
        times = run(self)
        return times.model_copy(update={"elapsed_ns": 10**9 if self._index % 2 else 10**6})

    monkeypatch.setattr(Flow, "run", slow_to_one_receiver)
    case = load(senders=2, receivers=2, requests=32)
    group, pair = run_group(case, load(requests=124), members=members_of(3, 2))
    slowest = group["slowest_bandwidth"]
    assert (slowest.details["slowest_member"], slowest.value) == ("receiver-1", case.pair_bytes)
    assert set(slowest.details["member_bytes_per_s"]) == set(map(str, case.members))
    assert group["bandwidth"].payload_bytes == 4 * case.pair_bytes
    assert {name: result.status for name, result in pair.items()} == dict.fromkeys(
        ("bandwidth", "p50_latency", "p99_latency"), "ok"
    )


def test_one_bit_from_one_sender_makes_the_case_corrupt_and_names_it(monkeypatch):
    fill = Flow.fill

    def flip(self, batch):
        fill(self, batch)
        if self._index == 2 and batch.number == 1:
            self.transfer.cache.memory.layer(1)[70, 9] ^= 1

    monkeypatch.setattr(Flow, "fill", flip)
    [results] = run_group(load(senders=3))
    assert {(result.status, result.value) for result in results.values()} == {("corrupt", None)}
    reason = results["bandwidth"].reason
    assert "from the sender-2 to the receiver" in reason
    assert "layer 1, block 70, byte 9" in reason


@pytest.mark.parametrize("member", [Member("sender", 1), Member("receiver")], ids=str)
@pytest.mark.full
def test_a_failure_on_one_member_names_it_and_the_next_case_runs(member, monkeypatch):
    step = "arm" if member.role == "sender" else "run"
    real = getattr(Flow, step)

    def fail(self):
        if self._index == 1 and self._load.seed:
            raise MemoryError("no room")
        return real(self)

    monkeypatch.setattr(Flow, step, fail)
    failed, following = run_group(load(senders=2, seed=1), load(senders=2))
    assert {each.reason for each in failed.values()} == {f"on the {member}: MemoryError: no room"}
    assert {each.status for each in following.values()} == {"ok"}


def test_the_command_starts_its_members():
    done = cli("bench", "d2d-load", "--senders", 2, "--concurrency", 16, *FLAGS, "--json")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["results"]
    assert [(result["metric"], result["status"]) for result in results] == [
        (name, "ok") for name in ("bandwidth", "p50_latency", "p99_latency", "slowest_bandwidth")
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--concurrency 2 --request-rate 5", "either concurrency or request_rate"),
        ("--token-mix 128:0", "such as '128:7,4096:1', not '128:0'"),
        ("--token-mix 128,", "such as '128:7,4096:1'"),
        ("--token-mix 128 --tokens 5", "either tokens or token_mix"),
        ("--token-mix 1:99999,2", "at most 65536 reads"),
        ("--concurrency 64 --requests 16", "cannot keep 64 in flight"),
        ("--request-rate 0.1", "takes 640 s to arrive"),
        ("--request-rate nan", "request_rate"),
        ("--senders 33", "senders"),
        ("--rank 1", "--rank needs --role"),
        ("--senders 2 --role sender --rank 2", "the case has no sender-2"),
        ("--senders 2 --role receiver", "the first sender listens"),
    ],
)
def test_bad_input_is_refused_with_its_cause(flags, cause):
    done = cli("bench", "d2d-load", *FLAGS, *flags.split())
    assert (done.returncode, cause in " ".join(done.stderr.split())) == (2, True), done.stderr


def test_one_mix_has_one_name_however_it_is_written():
    assert load(token_mix="20, 4:2,4").name == load(token_mix="4:6,20:2").name == load().name
