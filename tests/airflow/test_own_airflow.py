"""One real scheduler, with copies of release 0.1.0's DAG files and DAGs of a team's own."""

import glob
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from raiden_perf.resources import dags_folder
from raiden_perf.store import open_store
from tests.airflow.deployment import airflow_in
from tests.pipeline.webhook import titles, webhook
from tests.support.needs import CHECKOUT
from tests.support.pipeline import (
    ENDLESS_CASE,
    ENDLESS_NAME,
    QUICK_CASE,
    QUICK_NAME,
    configure,
    query,
)
from tests.support.pools import site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

RELEASED = Path(__file__).with_name("dags_0.1.0")
ENGINE = f"env:{sys.executable}"
MANY_GROUPS = """
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException
from airflow.providers.standard.operators.empty import EmptyOperator
from raiden_perf.airflow import groups

@task
def build(outcome):
    if outcome != "nothing":
        raise {"skipped": AirflowSkipException, "failed": OSError}[outcome]()

with DAG("many_groups"):
    checks = [groups.nightly(name, pool="v6e", filter=["", name]) for name in ("one", "two")]
    checks += [groups.nightly(name, build=build(name)) for name in ("nothing", "skipped", "failed")]
    for check in checks:
        check >> EmptyOperator(task_id=f"after_{check.group_id}")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("team")


@pytest.fixture(scope="module")
def server():
    with webhook() as server:
        yield server


def set_up(folder, monkeypatch, server, cases=(QUICK_CASE,)):
    extra = {
        "schedule": {"watchdog": "never", "nightly": "never"},
        "limits": {"min_effect_pct": 99},
        "builds": {"allow": [ENGINE]},
        "notifications": {"destinations": {"chat": {"url": server.url}}},
    }
    monkeypatch.setenv("RAIDEN_PERF_HOME", str(folder / "home"))
    return configure(folder, monkeypatch, cases, pools={"v6e": {}}, extra=extra)


@pytest.fixture(scope="module")
def airflow(folder, server):
    dags = shutil.copytree(RELEASED, folder / "dags")
    for path in dags_folder().glob("raiden_*.py"):
        text = path.read_text().replace(f'"{path.stem}"', f'"new_{path.stem}"')
        (dags / f"new_{path.name}").write_text(text)
    manual = (CHECKOUT / "docs" / "deployment.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (dags / "example.py").write_text(example)
    (dags / "many_groups.py").write_text(MANY_GROUPS)
    (folder / "Makefile").write_text(f"wheel:\n\techo compiling\n\techo {ENGINE}\n")
    with pytest.MonkeyPatch.context() as monkeypatch:
        set_up(folder, monkeypatch, server)
        monkeypatch.setenv("ENGINE_CHECKOUT", str(folder))
        open_store().close()
        with airflow_in(folder / "airflow", dags) as airflow:
            yield airflow


@pytest.fixture(autouse=True)
def home(folder, monkeypatch, server, airflow):
    """The scheduler's state folder, which every test must leave without a lease or an open run."""
    set_up(folder, monkeypatch, server)
    server.messages.clear()
    with site("local", folder) as hosts:
        yield folder / "home"
        assert hosts.leftovers() == []
    assert query("SELECT id FROM leases WHERE state != 'released'") == []
    assert query("SELECT id FROM runs WHERE finished_at IS NULL") == []


def newest_run():
    return query("SELECT * FROM runs ORDER BY started_at")[-1]


def await_endless_case(home, other_than=()):
    """The id of the run whose workers have finished their first case."""

    def find():
        # Unlike Path.glob, this passes over a folder that a release deletes meanwhile.
        leases = home / "workers" / "leases"
        for path in glob.glob("*/**/*measure*/results/*.json", root_dir=leases, recursive=True):  # noqa: PTH207
            lease_id = path.partition("/")[0]
            for run_id, known in query("SELECT run_id, id FROM leases"):
                if known in lease_id and run_id not in other_than:
                    return run_id
        return None

    return wait_for(find, "the endless case", timeout_s=500)


def assert_abandoned(run_id, cause):
    [run] = query(f"SELECT exit_status, cause FROM runs WHERE id = '{run_id}'")
    assert (run.exit_status, cause in run.cause) == (3, True), run.cause
    assert query(f"SELECT state FROM leases WHERE run_id = '{run_id}'") == [("released",)]
    results = query(f"SELECT case_name, status FROM v_measurements WHERE run_id = '{run_id}'")
    assert sorted(map(tuple, results)) == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "missing")]


@pytest.mark.parametrize("dag_id", ["raiden_nightly", "raiden_build_check", "raiden_watchdog"])
def test_our_dags_are_wired_as_the_copies_are(dag_id, airflow):
    def shape(name):
        airflow.dag(name)
        keys = ("trigger_rule", "retries", "class_ref")
        tasks = {
            task["task_id"]: (sorted(task["downstream_task_ids"]), *(task[key] for key in keys))
            for task in airflow.get(f"dags/{name}/tasks")["tasks"]
        }
        params = airflow.get(f"dags/{name}/details")["params"] or {}
        return tasks, {key: (each["value"], each["schema"]) for key, each in params.items()}

    (new_tasks, new_params), (tasks, params) = shape(f"new_{dag_id}"), shape(dag_id)
    assert new_tasks == tasks
    # A release may add Params.
    assert {key: new_params[key] for key in params} == params


def test_the_watchdog_starts_unpaused_and_runs(airflow):
    assert airflow.dag("raiden_watchdog")["is_paused"] is False
    assert airflow.dag("new_raiden_build_check")["is_paused"] is True
    assert airflow.outcome(airflow.trigger("raiden_watchdog")) == "success"


def test_a_night_is_cleared_then_marked_failed_then_cleared_again(
    airflow, folder, monkeypatch, server, home
):
    set_up(folder, monkeypatch, server, [QUICK_CASE, ENDLESS_CASE])
    run = airflow.trigger("raiden_nightly")
    cleared = await_endless_case(home)

    airflow.send("POST", f"{run}/clear", dry_run=False)
    marked = await_endless_case(home, other_than=[cleared])
    assert_abandoned(cleared, "cleared in Airflow")
    assert airflow.get(run)["state"] == "running"

    (home / "report.html").unlink()
    airflow.send("PATCH", run, state="failed")
    assert airflow.outcome(run) == "failed"
    assert_abandoned(marked, "stopped in Airflow")
    assert (home / "report.html").exists()
    assert titles(server) == ["Failed night on v6e"] * 2

    set_up(folder, monkeypatch, server)
    airflow.send("POST", f"{run}/clear", dry_run=False)
    assert airflow.outcome(run) == "success"
    assert (newest_run().exit_status, len(server.messages)) == (0, 2)
    log = max(airflow.home.glob("logs/dag_id=raiden_nightly/*/task_id=gate/*.log"))
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    logged = [line["event"] for line in lines if line.get("logger", "").startswith("raiden_perf")]
    assert newest_run().id in logged[-1]


def test_the_copy_of_the_build_check_passes(airflow):
    run = airflow.trigger("raiden_build_check", build="installed", against="installed", budget_s=1)
    assert airflow.outcome(run) == "success"
    [(rounds,)] = query(f"SELECT rounds FROM comparisons WHERE run_id = '{newest_run().id}'")
    assert rounds in (4, 6)


@pytest.mark.slow
def test_the_manuals_example_runs(airflow):
    airflow.unpause("perf_results")
    # What a trigger asks for must not move a group off its pool.
    assert airflow.outcome(airflow.trigger("v6e_nightly", pool="another")) == "success"
    night = newest_run()

    run = airflow.trigger("engine_ci")
    assert (airflow.outcome(run), airflow.task_states(run)["publish"]) == ("success", "success")
    check = newest_run()
    measured = f"SELECT build FROM comparisons WHERE run_id = '{check.id}'"
    [(source,)] = query(f"SELECT source FROM builds WHERE id IN ({measured})")
    assert (check.kind, check.exit_status, sys.executable in source) == ("build_check", 0, True)

    def printed():
        logs = airflow.home.glob("logs/dag_id=perf_results/*/*/*.log")
        return "".join(path.read_text() for path in logs)

    for ended in (night, check):
        wait_for(lambda ended=ended: f"{ended.id} ended with 0" in printed(), "the Asset's event")


def test_groups_in_one_dag_end_each_in_its_own_way(airflow, server):
    before = len(query("SELECT id FROM runs"))
    run = airflow.trigger("many_groups")
    assert airflow.outcome(run) == "failed"
    states = airflow.task_states(run)
    assert (states.pop("after_skipped"), states["skipped.close"]) == ("skipped", "skipped")
    assert {state for name, state in states.items() if "after_" in name} == {"upstream_failed"}
    causes = [cause for (cause,) in query("SELECT cause FROM runs ORDER BY started_at")[before:]]
    assert sorted(re.search(r"matches '(\w+)'", cause)[1] for cause in causes) == ["one", "two"]
    assert sorted(title.partition(" on ")[0] for title in titles(server)) == [
        "Failure in many_groups",
        "Refused request",
        "Refused request",
    ]


def test_a_night_that_a_typo_stops_is_told(airflow, folder, server):
    with (folder / "config.toml").open("a") as file:
        file.write("[shedule]\n")
    assert airflow.outcome(airflow.trigger("new_raiden_nightly")) == "failed"
    assert titles(server) == ["Failure in new_raiden_nightly"]
    assert "shedule" in server.messages[0]["message"]
