"""Which change a drop is put down to, and which hop, when the subject is someone else's engine."""

import json

import pytest

from raiden_perf import analysis
from raiden_perf.model.results import Subject
from raiden_perf.model.software import Software, changes_between
from raiden_perf.report.incidents import read_incidents
from raiden_perf.report.night import read_night
from raiden_perf.report.reads import find_reads
from tests.support.cli import cli
from tests.support.nights import STEADY, Pool
from tests.support.telemetry import result

ENGINE, JAX = "tpu_sync 1.0 -> 1.1", "jax 0.6 -> 0.7"
CAUSE = "cause, software_changes"


def loaded(version="1.0", jax="0.6", digest="aa", origin="/pool", uses_build=False):
    subject = Subject(name="tpu_sync", version=version, digest=digest, origin=origin)
    dependencies = {"python": "3.11", "jax": jax}
    return {"subject": subject, "dependencies": dependencies, "uses_build": uses_build}


@pytest.fixture
def pool(sqlite_store):
    return Pool(sqlite_store)


def nights(pool, values, software, build="b1"):
    return [pool.night([result(value=value, **software)], build=build) for value in values][-1]


def rerun(pool, run_id, new, old=None, old_software=None):
    [suspect] = found = analysis.suspects(pool.store, run_id, "local")
    arms = ({suspect.slot: dict.fromkeys(range(6), x)} if x else {} for x in (new, old))
    loaded_by_old = old_software and {suspect.slot: Software("b1", **old_software)}
    [finding] = analysis.diagnose_suspects(found, *arms, pool.limits, loaded_by_old)
    analysis.record_confirmations(pool.store, pool.limits, [finding])
    return finding.cause, finding.software_changes


@pytest.mark.parametrize(
    ("after", "build", "expected"),
    [
        (loaded(origin="/elsewhere"), "b1", ("environment", "")),
        (loaded(), "a build that it does not load", ("environment", "")),
        (loaded("1.1"), "b1", ("build", ENGINE)),
        (loaded(digest="bb"), "b1", ("build", "tpu_sync 1.0 (files aa -> bb)")),
        (loaded(jax="0.7"), "b1", ("dependency", JAX)),
        (loaded("1.1", jax="0.7"), "b1", ("build", f"{ENGINE}, {JAX}")),
        (loaded(uses_build=True), "a rebuilt dependency", ("unknown", "")),
        ({}, "b1", ("environment", "")),
        ({}, "b2", ("unknown", "")),
    ],
)
def test_an_alert_names_what_changed(pool, after, build, expected):
    nights(pool, STEADY[:6], loaded())
    nights(pool, [20], after, build)
    assert pool.alerts(CAUSE) == pool.rows(f"SELECT {CAUSE} FROM incidents") == [expected]


@pytest.mark.parametrize(
    ("after", "expected"),
    [(loaded("1.1"), ("build", ENGINE)), (loaded(jax="0.7"), ("dependency", JAX))],
)
def test_an_upgrade_in_place_keeps_its_cause_through_later_reruns(pool, after, expected):
    nights(pool, STEADY[:10], loaded())
    assert [rerun(pool, nights(pool, [80], after), 80) for _ in range(3)] == [expected] * 3
    assert pool.alerts(f"kind, {CAUSE}") == [("step", *expected)]
    cause, changes = expected
    with pool.store.read() as connection:
        assert read_incidents(connection)[0].cause_in_words == f"{cause} ({changes})"
    assert f"{cause} ({changes})" in cli("alerts", "show", 1).stdout
    assert json.loads(cli("alerts", "--json").stdout)[0]["software_changes"] == changes


def test_a_slower_wheel_of_a_dependency_is_regressed_that_night(pool):
    before = loaded(uses_build=True)
    nights(pool, STEADY[:10], before)
    run_id = nights(pool, [80], loaded(jax="0.7", uses_build=True), "b2")
    assert rerun(pool, run_id, 80, 100, before) == ("dependency", JAX)
    assert pool.alerts(f"kind, {CAUSE}") == [("rerun", "dependency", JAX)]


@pytest.mark.parametrize(
    ("jax", "expected"), [("0.6", ("environment", "")), ("0.7", ("dependency", JAX))]
)
def test_an_old_build_that_is_slow_too_clears_the_new_one_alone(pool, jax, expected):
    nights(pool, STEADY[:10], loaded(uses_build=True))
    for _ in range(3):
        run_id = nights(pool, [80], loaded("1.1", jax, uses_build=True), "b2")
        assert rerun(pool, run_id, 80, 80, loaded(jax=jax, uses_build=True)) == expected
    assert pool.alerts(CAUSE) == [expected]


def test_a_build_that_a_case_does_not_load_need_not_be_cleared_for_it(pool):
    nights(pool, (100, 115, 90, 105, 85, 110, 95), loaded())
    assert analysis.suspects(pool.store, nights(pool, [95], loaded(), "b2"), "local") == []
    upgraded = nights(pool, [95], loaded("1.1", uses_build=True), "b3")
    assert len(analysis.suspects(pool.store, upgraded, "local")) == 1


def test_a_package_that_another_case_left_loaded_is_no_change():
    old, new = (Software(dependencies={"python": "3", name: "1"}) for name in ("a", "b"))
    assert not changes_between(old, new)


def transfers(read, wires, busy_wire=None):
    """Rates in GB/s of a TPU Sync read, and of each engine's h2h."""
    pair = {"metric": "bandwidth", "role": "pair", "payload_bytes": 10**9}
    busy = {"wire": round(1e9 / busy_wire)} if busy_wire else {}
    return [
        result(engine="tpu_sync", value=80e9),
        result(engine="tpu_sync", metric="h2d_bandwidth", role="receiver", value=80e9),
        result(benchmark="d2d_read", engine="tpu_sync", value=read * 1e9, hop_busy_ns=busy, **pair),
        *(
            result(benchmark="h2h", engine=engine, framework="", value=rate * 1e9, **pair)
            for engine, rate in wires.items()
        ),
    ]


@pytest.mark.parametrize(
    ("wires", "busy_wire", "hop", "said"),
    [
        ({"native": 10}, None, "unknown", "wire not measured with this engine"),
        ({"native": 7}, None, "wire", "wire +43% with other engines"),
        ({"native": 10, "tpu_sync": 7}, None, "wire", "wire +43% alone"),
        ({"native": 7, "tpu_sync": 10}, None, "pipeline", "wire +0% alone"),
        ({"native": 10}, 7, "wire", "wire +43% in the transfer"),
        ({"native": 10}, 10, "pipeline", "wire +0% in the transfer"),
    ],
)
def test_another_engine_can_convict_the_wire_but_not_clear_it(pool, wires, busy_wire, hop, said):
    pool.limits = pool.limits.model_copy(update={"collapse_pct": 20})
    for _ in range(6):
        pool.night(transfers(9, dict.fromkeys(wires, 10), busy_wire and 10))
    pool.night(transfers(9 * 0.7, wires, busy_wire))
    [alert] = [each for each in analysis.open_alerts(pool.store) if each.benchmark == "d2d_read"]
    assert alert.hop == hop
    assert said in alert.hop_reason


def test_the_copies_of_eight_chips_explain_a_read_of_one(pool):
    def night(share):
        d2h, h2d, read, wire = transfers(9 * share, {"tpu_sync": 100})
        slower = d2h.model_copy(update={"value": d2h.value * share})
        copies = [each.model_copy(update={"hardware": "tpu-v5e-8"}) for each in (slower, h2d)]
        pool.night([*copies, read.model_copy(update={"hardware": "tpu-v5e-1"}), wire])

    pool.limits = pool.limits.model_copy(update={"collapse_pct": 20})
    for share in [1] * 6 + [0.7]:
        night(share)
    [alert] = [each for each in analysis.open_alerts(pool.store) if each.benchmark == "d2d_read"]
    assert alert.hop == "d2h"


@pytest.mark.parametrize(
    ("wires", "expected"),
    [({"gloo": 2, "native": 10}, (0.4, True)), ({"native": 10, "tpu_sync": 5}, (0.8, False))],
)
def test_a_reads_ceiling_is_its_own_engines_wire_or_else_the_fastest(pool, wires, expected):
    run_id = pool.night(transfers(4, wires, busy_wire=5))
    with pool.store.read() as connection:
        [read] = find_reads(read_night(connection, run_id).figures)
    assert (read.share, read.ceiling_is_borrowed) == expected
    assert pool.rows("SELECT wire_s, slowest_hop FROM v_hops") == [(0.2, None)]
