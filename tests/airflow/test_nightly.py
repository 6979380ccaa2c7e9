"""`raiden-perf nightly`: the real DAG, real workers, and a real database."""

import contextlib
import os
import signal
import subprocess

import psutil
import pytest

from raiden_perf.airflow.processes import interruptible
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.pipeline.drivers import dead_drivers
from tests.pipeline.webhook import titles, webhook
from tests.support.cli import COMMAND, cli, cli_process
from tests.support.pipeline import (
    ENDLESS_CASE,
    ENDLESS_NAME,
    FLIP_A_BYTE,
    QUICK_CASE,
    QUICK_NAME,
    Night,
    configure,
    hasten,
    is_alive,
    query,
    running_first,
    statuses,
    store_faster_history,
)
from tests.support.pools import site
from tests.support.waiting import wait_for

full = pytest.mark.full


@pytest.fixture
def hosts(tmp_path, home, sqlite_store):
    with site("local", tmp_path) as here:
        yield here
        assert here.leftovers() == []
    assert query("SELECT id FROM leases WHERE state != 'released'") == []
    assert list(home.glob("drivers/*")) == []


@contextlib.contextmanager
def nightly_until(text):
    """The command, once it has printed a line of progress."""
    with subprocess.Popen(
        [*COMMAND, "nightly"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            await_line(process, text)
            yield process
        finally:
            process.terminate()


def await_line(process, text):
    seen = []
    for line in process.stderr:
        seen.append(line)
        if text in line:
            return
    pytest.fail(f"no '{text}' in:\n{''.join(seen)}")


def kill_the_sender(hosts):
    [(attempt_id,)] = query("SELECT id FROM attempts WHERE purpose = 'measure'")
    hosts.worker(attempt_id, "sender").kill()


@pytest.mark.full
def test_a_much_faster_history_is_a_regression(hosts, sqlite_store, tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, confirm_budget_s=0)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("RAIDEN_PERF_DB_URL", f"sqlite:///{tmp_path}/sample.db")
        sample = Night()
        sample.finish()
        store_faster_history(sqlite_store, sample)

    done = cli_process("nightly")
    assert done.returncode == 1, done.stderr
    assert "regressed" in done.stdout
    assert query("SELECT state FROM v_alerts") == [("open",)]


@pytest.mark.parametrize("home", ["100% of %41 ?$HOME"], indirect=True)
@pytest.mark.full
def test_one_flipped_byte_is_corrupt_whatever_the_state_folder_is_called(
    hosts, tmp_path, monkeypatch
):
    configure(tmp_path, monkeypatch, env=running_first(tmp_path, FLIP_A_BYTE))
    done = cli_process("nightly")
    assert done.returncode == 3, done.stderr
    assert "corrupt" in done.stdout.lower()
    [(status, value, reason)] = query("SELECT status, value, reason FROM measurements")
    assert (status, value) == ("corrupt", None)
    assert "layer 0, block 2, byte 77" in reason


def test_a_killed_sender_fails_the_night_and_keeps_the_finished_cases(hosts, tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE], attempts=1)
    with nightly_until(ENDLESS_NAME) as process:
        kill_the_sender(hosts)
        output, _ = process.communicate()
    assert process.returncode == 3
    assert "the sender died" in " ".join(output.split())
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "missing")]


@full
@pytest.mark.slow
def test_a_killed_sender_is_retried(hosts, tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE])
    with nightly_until(ENDLESS_NAME) as process:
        hasten()
        kill_the_sender(hosts)
        output, progress = process.communicate()
    assert process.returncode == 0, progress
    assert "attempt 2 of 2" in progress
    said = " ".join(output.split())
    assert "a first attempt failed. 2 results measured: 2 with no baseline yet" in said
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "ok")]


@full
def test_ctrl_c_releases_the_hosts(hosts, tmp_path, monkeypatch, home):
    with webhook() as hook:
        chat = {"notifications": {"destinations": {"chat": {"url": hook.url}}}}
        configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE], extra=chat)
        with nightly_until(ENDLESS_NAME) as process:
            family = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            process.communicate()
    assert (titles(hook), (home / "report.html").exists()) == (["Failed night on test"], True)
    assert process.returncode == 3
    assert not [member for member in family if is_alive(member)]
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "missing")]


@full
def test_a_second_ctrl_c_says_how_to_finish_the_clean_up(
    hosts, sqlite_store, tmp_path, monkeypatch
):
    configure(tmp_path, monkeypatch, [ENDLESS_CASE])
    with nightly_until("leased") as process:
        # The clean-up cannot end before the second signal, since it has to write.
        with sqlite_store.write():
            process.send_signal(signal.SIGINT)
            await_line(process, "interrupted")
            process.send_signal(signal.SIGINT)
        _, progress = process.communicate()
    assert (process.returncode, "`raiden-perf watchdog`" in progress) == (3, True)
    wait_for(lambda: list(dead_drivers()), "the end of the driver's lock")
    assert cli("watchdog").returncode == 0
    assert "it was interrupted" in query("SELECT cause FROM runs")[0].cause


def test_sigterm_does_not_end_the_clean_up_that_it_began():
    with interruptible():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_blank_filter_does_not_turn_the_others_off(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE])
    plan = cli("nightly", "--dry-run", "--filter", "", "--filter", f" {QUICK_NAME} ").stdout
    assert (QUICK_NAME in plan, ENDLESS_NAME in plan) == (True, False)
    assert NightlyRequest(filter=["", " \r"]) == NightlyRequest()


@full
def test_the_watchdog_mends_a_pipeline_killed_with_sigkill(hosts, tmp_path, monkeypatch, home):
    configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE])
    with nightly_until(ENDLESS_NAME) as process:
        [airflow] = psutil.Process(process.pid).children()
        process.kill()
        os.killpg(airflow.pid, signal.SIGKILL)
    # Airflow's other threads hold the lock for a moment after its first one has gone.
    wait_for(lambda: list(dead_drivers()), "the end of the driver's lock")
    assert hosts.leftovers()
    assert cli("watchdog").returncode == 0
    [run] = query("SELECT exit_status, cause FROM runs")
    assert (run.exit_status, "was killed" in run.cause) == (3, True)
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "missing")]
    assert len(list(home.glob("runs/*/test/measure-*/*/worker.log"))) == 2


@full
def test_the_night_outlasts_a_database_outage(
    hosts, postgres_url, postgres_server, tmp_path, monkeypatch
):
    configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE])
    allow = f"ALTER DATABASE {postgres_url.rpartition('/')[2]} ALLOW_CONNECTIONS"
    with nightly_until(ENDLESS_NAME) as process:
        hasten()
        [(attempt_id,)] = query("SELECT id FROM attempts WHERE purpose = 'measure'")
        postgres_server.execute(f"{allow} false")
        hosts.worker(attempt_id, "sender").kill()
        await_line(process, "cannot use the database")
        postgres_server.execute(f"{allow} true")
        _, progress = process.communicate()
    assert process.returncode == 0, progress
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "ok")]


@full
@pytest.mark.slow
def test_two_pools_on_the_same_hosts_take_turns(hosts, tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, pools={"a": {}, "b": {}, "broken": {"build": "no/wheels"}})
    done = cli_process("nightly")
    assert done.returncode == 3
    rows = query("SELECT pool, status FROM v_measurements ORDER BY pool")
    assert rows == [("a", "ok"), ("b", "ok"), ("broken", "missing")]
