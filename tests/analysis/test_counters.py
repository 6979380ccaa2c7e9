"""From the kernel's counters to the alert or the comparison that names them."""

import json
import mmap
import time

import pytest

from raiden_perf.benchmarks.d2d_load import D2dLoadCase
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.devices import open_device
from raiden_perf.model.cases import Sampling
from raiden_perf.model.limits import Limits
from raiden_perf.model.members import SENDER
from raiden_perf.model.results import ResultDocument
from raiden_perf.model.runs import Trial
from raiden_perf.notify.messages import new_incident
from raiden_perf.report.counters import moved_in_comparison
from raiden_perf.report.incidents import read_incidents
from raiden_perf.store.measurements import Batch, ingest
from raiden_perf.store.runs import start_run
from raiden_perf.timing.context import Context
from raiden_perf.timing.loop import TimedCall
from tests.support.cli import cli
from tests.support.groups import run_group
from tests.support.jobs import Worker, make_job
from tests.support.namespaces import two_hosts
from tests.support.nights import STEADY, Pool
from tests.support.telemetry import result

SAMPLING = Sampling(min_samples=5, max_samples=5, warmups=1, budget_s=0.001)


def faults(count):
    return {"sender": {"minor_faults": count, "cpu_s_per_byte": 1e-10}}


def test_only_what_the_timed_calls_do_is_counted():
    def touch(pages):
        with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
            memory[:: mmap.PAGESIZE] = b"x" * pages

    def call(iteration):
        touch(5000 if iteration.number == 0 else 100)
        time.sleep(0.001)

    case = DmaCase(num_layers=1, baselines=False, sampling=SAMPLING)
    timed = TimedCall(call, check=lambda _: touch(1000), prepare=lambda _: touch(1000))
    found, _ = Context(SENDER, open_device("numpy", "cpu")).time(case, timed)
    own = found.counters["sender"]
    assert 100 <= own["minor_faults"] < 200
    assert 1 <= own["voluntary_switches"] < 20
    assert 0 < own["cpu_s_per_byte"] * case.payload_bytes < 0.1


def test_an_alert_names_the_counters_that_moved(store):
    pool = Pool(store)
    for value in STEADY[:10]:
        pool.night([result(value=value, counters=faults(value))])
    for _ in range(3):
        pool.night([result(value=70, counters=faults(4000))])
    said = "minor page faults on the sender: 100 -> 4000 per call"
    assert f"Counters     {said}\n" in cli("alerts", "show", 1).stdout
    [moved] = json.loads(cli("alerts", "show", 1, "--json").stdout)["moved_counters"]
    assert (moved["counter"], moved["before"], moved["after"]) == ("minor_faults", 100, 4000)
    with store.read() as connection:
        [incident] = read_incidents(connection)
    assert f"Counters: {said}" in new_incident(incident, 1, "").body.splitlines()
    rows = pool.rows("SELECT member, counter, counter_value FROM v_counters WHERE value = 70")
    assert set(rows) == {("sender", "minor_faults", 4000), ("sender", "cpu_s_per_byte", 1e-10)}


def test_a_comparison_names_the_counters_that_differ_between_its_arms(store):
    with store.write() as connection:
        start_run(connection, "check", "build_check")
        for number, (arm, count) in enumerate([("baseline", 100), ("candidate", 900)] * 4):
            results = (
                result(counters=faults(count + number)),
                result(metric="h2d_bandwidth", counters=faults(100 + number)),
                result(metric="of_an_older_build", counters=faults(9) if count > 100 else {}),
            )
            batch = Batch(
                "check", "local", "build_check", arm, number, Trial("e", arm, number // 2)
            )
            ingest(connection, batch, ResultDocument(results=results))
        [(name, [moved])] = moved_in_comparison(connection, "check").items()
    assert name == result().series_key("local").name
    assert (moved["counter"], moved["before"], moved["after"]) == ("minor_faults", 103, 904)


def measure_over(network, folder, times):
    cases = [H2hCase(num_layers=1, num_blocks=2, sampling=SAMPLING)] * times
    addresses = [host.addresses[0] for host in network.hosts]

    def start(side, role):
        where = {"address": addresses[side], "sender_address": addresses[0]}
        job = make_job(role, cases, 50051).model_copy(update=where)
        return Worker(folder / role, job, prefix=network.hosts[side].command())

    with start(0, "sender") as sender, start(1, "receiver") as receiver:
        assert (sender.finish().state, receiver.finish().state) == ("done", "done")
        return [document.results[0] for document in receiver.documents.values()]


@pytest.mark.full
def test_the_alert_on_a_link_that_drops_packets_names_the_retransmissions(sqlite_store, tmp_path):
    with two_hosts() as network:
        good = measure_over(network, tmp_path / "good", 10)
        network.drop(percent=20)
        bad = measure_over(network, tmp_path / "bad", 2)
    for member in ("sender", "receiver"):
        assert good[0].counters[member].keys() >= {"cpu_s_per_byte", "tcp_retransmit_share"}
    assert good[0].counters["sender"]["tcp_rtt_s"] > 0
    # A floor raises the alert however noisy this machine makes the good nights.
    pool = Pool(sqlite_store, Limits(floor=0.99 * min(each.value for each in good)))
    for each in good + bad:
        pool.night([each])
    with sqlite_store.read() as connection:
        [incident] = read_incidents(connection)
    assert "Counters: TCP retransmissions on the sender: " in new_incident(incident, 1, "").body


def test_every_member_of_a_group_has_counters():
    small = {"num_layers": 1, "token_shape": (1, 2, 8), "page_tokens": 4, "token_mix": "4"}
    [results] = run_group(D2dLoadCase(**small, concurrency=2, senders=2, sampling=SAMPLING))
    counters = results["bandwidth"].counters
    assert counters.keys() == {"sender", "sender-1", "receiver"}
    assert all(own["cpu_s_per_byte"] > 0 for own in counters.values())
