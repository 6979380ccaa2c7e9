"""Nights on pools of more than two hosts."""

import json

import pytest

from raiden_perf.errors import ExitStatus, UsageError
from raiden_perf.model.config import load_config
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.notify import messages
from raiden_perf.pipeline.planning import cases_of
from raiden_perf.report.incidents import read_incidents
from raiden_perf.store.alerts import open_on
from tests.support.cli import cli
from tests.support.nights import STEADY, Pool
from tests.support.pipeline import QUICK_CASE, Night, configure, hasten, query
from tests.support.pools import site
from tests.support.telemetry import result
from tests.support.waiting import wait_for

LOAD = {"benchmark": "d2d_load", "num_layers": 1, "token_shape": [1, 2, 8], "tokens": 128}
ENDLESS = {"sampling": {"min_samples": 10**9, "max_samples": 10**9}}


def assert_measured(night, members):
    stored = {each.result.metric: each.result for each in night.results()}
    assert {(each.status, each.verified) for each in stored.values()} == {("ok", True)}
    slowest = stored["slowest_bandwidth"]
    assert (len(slowest.details["member_bytes_per_s"]), slowest.link) == (members, "network")
    assert query("SELECT id FROM leases WHERE state != 'released'") == []


@pytest.mark.full
def test_five_members_pass_a_night_over_ssh_and_a_killed_one_is_named_and_retried(
    tmp_path, monkeypatch, sqlite_store
):
    with site("ssh", tmp_path, count=5) as hosts:
        configure(
            tmp_path, monkeypatch, [QUICK_CASE, LOAD | ENDLESS | {"senders": 4}], **hosts.settings
        )
        night = Night().take(*Night.WORK[:-1])
        wait_for(
            lambda: "4to1" in night.poke("await_pair").detail, "the group's case", timeout_s=300
        )
        hasten()
        hosts.worker(night.attempts()[0].id, "sender-2").kill()
        assert night.finish().status == ExitStatus.OK
        first, second = night.attempts()
        assert first.cause.startswith("the sender-2 died during d2d_load/")
        assert (second.cause, [case.benchmark for case in second.cases]) == ("", ["d2d_load"])
        assert night.logs(attempt=2) == ["receiver", "sender", "sender-1", "sender-2", "sender-3"]
        assert_measured(night, members=5)
        wait_for(lambda: hosts.leftovers() == [], "the hosts to be clean", timeout_s=30)


@pytest.mark.full
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("cloud_tpu", {"accelerator_type": "v4-16"}), ("compute_engine", {}), ("kubernetes", {})],
    ids=["two slices of two hosts", "compute_engine", "kubernetes"],
)
def test_a_cloud_gives_each_member_a_host(kind, settings, tmp_path, monkeypatch, sqlite_store):
    counts = {"senders": 2, "receivers": 2}
    with site(kind, tmp_path, count=4) as hosts:
        if kind == "compute_engine":
            hosts.cloud.capacity = dict.fromkeys(hosts.cloud.capacity, 4)
        configure(tmp_path, monkeypatch, [LOAD | counts], **hosts.settings | settings | counts)
        night = Night()
        assert night.finish().status == ExitStatus.OK
        assert_measured(night, members=4)
        wait_for(lambda: hosts.leftovers() == [], "the hosts to be clean", timeout_s=60)


def test_a_bundled_suite_fits_the_pool_and_a_users_case_is_never_left_out(tmp_path, monkeypatch):
    def sizes(**pool):
        configure(tmp_path, monkeypatch, [QUICK_CASE, LOAD | {"senders": 2}], **pool)
        return {len(case.members) for case in cases_of(load_config(), "test", NightlyRequest())}

    assert (sizes(suite="cpu"), sizes(suite="cpu", senders=4)) == ({2}, {2, 5})
    assert sizes(senders=3) == {2, 3}
    with pytest.raises(UsageError, match="needs a sender-1, which the pool test lacks"):
        sizes(receivers=2)


def test_an_alert_names_the_slowest_member(store):
    pool = Pool(store)
    for value, member in [*((each, "sender") for each in STEADY), (20, "sender-3")]:
        fields = {"benchmark": "d2d_load", "metric": "slowest_bandwidth", "role": "pair"}
        pool.night([result(**fields, value=value, details={"slowest_member": member})])
    with store.read() as connection:
        [incident] = read_incidents(connection, open_on(["local"]))
    assert "slowest: sender-3" in messages.new_incident(incident, 1, "").body
    assert "sender-3" in cli("alerts", "show", 1).stdout
    assert json.loads(cli("alerts", "show", 1, "--json").stdout)["slowest_member"] == "sender-3"
