"""The night of `make test-lowest`. Its name keeps it out of the other targets, which lack FAB."""

from raiden_perf.resources import dags_folder
from tests.airflow.deployment import airflow_in
from tests.support.pipeline import (
    ENDLESS_CASE,
    ENDLESS_NAME,
    QUICK_CASE,
    QUICK_NAME,
    configure,
    hasten,
    query,
    statuses,
)
from tests.support.pools import site
from tests.support.waiting import wait_for


def test_a_night_passes_with_a_triggerer_that_has_nothing_of_ours(
    sqlite_store, tmp_path, monkeypatch
):
    never = {"schedule": {"watchdog": "never", "nightly": "never"}}
    with site("ssh", tmp_path) as hosts:
        configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE], extra=never, **hosts.settings)
        with airflow_in(tmp_path / "airflow", dags_folder(), with_fab=True) as airflow:
            run = airflow.trigger("raiden_nightly")

            def is_deferred():
                states = airflow.task_states(run)
                assert "failed" not in states.values(), states
                return states["pool.await_pair"] == "deferred"

            wait_for(is_deferred, "the task to give up its slot", timeout_s=500)
            # Only a task that is woken can see this, and start the pair again.
            hasten()
            [(attempt_id,)] = query("SELECT id FROM attempts WHERE purpose = 'measure'")
            hosts.worker(attempt_id, "sender").kill()
            assert airflow.outcome(run) == "success"
            assert airflow.client.get("/raiden-perf/").is_success
        assert hosts.leftovers() == []
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "ok")]
    logs = tmp_path.glob("airflow/logs/*/*/task_id=pool.await_pair/*/*.trigger.*")
    assert any("Trigger fired event" in log.read_text() for log in logs)
