"""`raiden-perf up`: a real scheduler, on its own executor and on Celery."""

import contextlib
import shutil
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from raiden_perf.airflow.services import airflow_home, password_file
from raiden_perf.resources import dags_folder
from tests.support.cli import COMMAND, cli
from tests.support.needs import missing
from tests.support.pipeline import QUICK_NAME, configure, is_alive, query, statuses
from tests.support.pools import site
from tests.support.screenshot import chromium, find_chromium
from tests.support.waiting import wait_for

NO_SCHEDULE = {"schedule": {"watchdog": "never", "nightly": "0 2 29 2 *"}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def up():
    """A client that is logged in. Afterwards, Ctrl-C must end every process."""
    port = free_port()
    with subprocess.Popen([*COMMAND, "up", "--port", str(port)], stdout=subprocess.PIPE) as process:
        try:
            assert b"ready" in process.stdout.readline()
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client:
                login = {"username": "admin", "password": password_file().read_text()}
                token = client.post("/auth/token", json=login).json()["access_token"]
                client.headers["Authorization"] = f"Bearer {token}"
                yield client
            family = psutil.Process(process.pid).children(recursive=True)
            listening = {
                connection.laddr.ip
                for connection in psutil.net_connections()
                if connection.status == "LISTEN" and connection.pid in [p.pid for p in family]
            }
        finally:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, listening) == (0, {"127.0.0.1"})
    wait_for(lambda: not any(map(is_alive, family)), "the end of Airflow", timeout_s=10)


def run_dag(client, dag_id, **conf):
    dag = f"/api/v2/dags/{dag_id}"
    wait_for(lambda: client.get(dag).is_success, dag_id)
    assert client.get(dag).json()["is_paused"] is False
    reply = client.post(f"{dag}/dagRuns", json={"logical_date": None, "conf": conf})
    run = f"{dag}/dagRuns/{reply.raise_for_status().json()['dag_run_id']}"
    return outcome_of(client, run)


def run_from_form(client, dag_id, **fields):
    """As a person would: sign in, press Trigger, and leave the other fields as they are."""
    if not find_chromium():
        missing("Chromium")
    wait_for(lambda: client.get(f"/api/v2/dags/{dag_id}").is_success, dag_id)
    with chromium() as browser:
        page = browser.new_page(locale="en-US")
        page.set_default_timeout(120_000)
        page.goto(str(client.base_url.join(f"/dags/{dag_id}")))
        page.locator("[name=username]").fill("admin")
        page.locator("[name=password]").fill(password_file().read_text())
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Trigger").first.click()
        form = page.get_by_role("dialog")
        form.get_by_text("every pool", exact=True).wait_for()
        for name, text in fields.items():
            form.locator(f"[name=element_{name}]").fill(text)
        with page.expect_response(
            lambda reply: reply.request.method == "POST" and reply.url.endswith("/dagRuns")
        ) as reply:
            form.get_by_role("button", name="Trigger").last.click()
        run_id = reply.value.json()["dag_run_id"]
    return outcome_of(client, f"/api/v2/dags/{dag_id}/dagRuns/{run_id}")


def outcome_of(client, run):
    # The server answers when the run has ended.
    client.get(f"{run}/wait", params={"interval": 2}, timeout=500).raise_for_status()
    return client.get(run).json()["state"], client.get(f"{run}/taskInstances").json()


@pytest.mark.full
@pytest.mark.parametrize("home", ["100% sure"], indirect=True)
def test_the_dags_finish_with_one_slot(tmp_path, monkeypatch, home, sqlite_store):
    configure(tmp_path, monkeypatch, extra=NO_SCHEDULE)
    monkeypatch.setenv("AIRFLOW__CORE__PARALLELISM", "1")
    with site("local", tmp_path) as hosts, up() as client:
        assert run_dag(client, "raiden_nightly")[0] == "success"
        assert statuses() == [(QUICK_NAME, "ok")]
        assert run_dag(client, "raiden_watchdog")[0] == "success"

        assert run_dag(client, "raiden_nightly", build="/srv/x-1-py3-none-any.whl")[0] == "failed"
        assert "allow-list" in query("SELECT cause FROM runs ORDER BY started_at")[-1].cause
        refused = client.post(
            "/api/v2/dags/raiden_nightly/dagRuns",
            json={"logical_date": None, "conf": {"pool": "absent"}},
        )
        assert refused.status_code == 400

        assert client.get("/raiden-perf/").is_success
        assert not httpx.get(client.base_url.join("/raiden-perf/")).is_success
        assert hosts.leftovers() == []
    secrets = [password_file().read_text(), (home / "secret").read_text()]
    for log in [*home.glob("logs/*"), *airflow_home().glob("logs/**/*.log")]:
        assert not any(secret in log.read_text() for secret in secrets)


@contextlib.contextmanager
def background(*command, log):
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


@pytest.mark.full
@pytest.mark.slow
def test_a_build_check_from_the_form_passes_on_celery(
    tmp_path, monkeypatch, postgres_url, postgres_server
):
    if not shutil.which("redis-server"):
        missing("redis-server")
    configure(tmp_path, monkeypatch, extra=NO_SCHEDULE | {"limits": {"min_effect_pct": 99}})
    airflow_url = postgres_server.create_database().replace("://", "+psycopg://")
    redis_port = free_port()
    for name, value in {
        "CORE__EXECUTOR": "CeleryExecutor",
        "DATABASE__SQL_ALCHEMY_CONN": airflow_url,
        "CELERY__BROKER_URL": f"redis://127.0.0.1:{redis_port}/0",
        "CELERY__RESULT_BACKEND": f"db+{airflow_url}",
    }.items():
        monkeypatch.setenv(f"AIRFLOW__{name}", value)
    redis = ("redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", "")
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(site("local", tmp_path))
        stack.enter_context(background(*redis, log=tmp_path / "redis.log"))
        client = stack.enter_context(up())
        # What a worker on another machine would be given.
        monkeypatch.setenv("AIRFLOW_HOME", str(airflow_home()))
        monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(dags_folder()))
        monkeypatch.setenv("AIRFLOW__API__BASE_URL", str(client.base_url))
        logs = [tmp_path / f"{name}.log" for name in ("one", "two")]
        for log in logs:
            worker = ("celery", "worker", "--skip-serve-logs", "-c", "1", "-H", log.stem)
            options = ("--pid", str(log.with_suffix(".pid")))
            stack.enter_context(
                background(sys.executable, "-m", "airflow", *worker, *options, log=log)
            )
        wait_for(lambda: all("ready." in log.read_text() for log in logs), "the Celery workers")

        conf = {"build": "installed", "against": "installed", "budget_s": "1"}
        assert run_from_form(client, "raiden_build_check", **conf)[0] == "success"
        assert hosts.leftovers() == []
    assert all("Executing workload" in log.read_text() for log in logs)
    assert query("SELECT rounds FROM v_comparisons") in ([(4,)], [(6,)])
    [gate_log] = airflow_home().glob("logs/**/task_id=gate/*.log")
    assert "Not found slower" in gate_log.read_text()


def test_a_port_in_use_is_refused(sqlite_store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("up", "--port", taken.getsockname()[1])
    assert (done.returncode, "--port" in done.stderr) == (2, True)
