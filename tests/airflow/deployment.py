"""A team's own Airflow: its components, started one by one, and its REST API."""

import contextlib
import os
import socket
from dataclasses import dataclass
from pathlib import Path

import httpx

from raiden_perf.airflow.processes import end, running
from tests.support.waiting import wait_for

PASSWORD = "only-for-this-test"
#: No folder can be made below it, even by root.
DENIED = "/dev/null/denied"


@dataclass
class Airflow:
    client: httpx.Client
    home: Path

    def get(self, path, **params):
        return self.client.get(f"/api/v2/{path}", params=params).raise_for_status().json()

    def send(self, method, path, **body):
        return self.client.request(method, f"/api/v2/{path}", json=body).raise_for_status().json()

    def dag(self, dag_id):
        def is_parsed():
            assert self.get("importErrors")["import_errors"] == []
            return self.client.get(f"/api/v2/dags/{dag_id}").is_success

        wait_for(is_parsed, dag_id, timeout_s=400)
        return self.get(f"dags/{dag_id}")

    def unpause(self, dag_id):
        self.dag(dag_id)
        self.send("PATCH", f"dags/{dag_id}", is_paused=False)

    def trigger(self, dag_id, **conf):
        """The path of the new DAG run."""
        self.unpause(dag_id)
        run = self.send("POST", f"dags/{dag_id}/dagRuns", logical_date=None, conf=conf)
        return f"dags/{dag_id}/dagRuns/{run['dag_run_id']}"

    def outcome(self, run):
        # The server answers when the run has ended.
        waiting = self.client.get(f"/api/v2/{run}/wait", params={"interval": 1}, timeout=550)
        waiting.raise_for_status()
        return self.get(run)["state"]

    def task_states(self, run):
        tasks = self.get(f"{run}/taskInstances", limit=100)["task_instances"]
        return {task["task_id"]: task["state"] for task in tasks}


@contextlib.contextmanager
def airflow_in(home, dags_folder, *, with_fab=False):
    """With this process's variables, but for a triggerer that has none of ours."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    home.mkdir()
    (home / "passwords.json").write_text(f'{{"admin": "{PASSWORD}"}}')
    settings = {
        "API__HOST": "127.0.0.1",
        "API__PORT": url.rpartition(":")[2],
        "API__BASE_URL": url,
        "CORE__DAGS_FOLDER": str(dags_folder),
        "CORE__LOAD_EXAMPLES": "False",
        "CORE__PARALLELISM": "3",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        # The server loads much at the first call of a task, which by default has five seconds.
        "WORKERS__EXECUTION_API_TIMEOUT": "60",
    }
    preparation = [["db", "migrate"]]
    if with_fab:
        manager = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
        settings["CORE__AUTH_MANAGER"] = manager
        user = f"-u admin -p {PASSWORD} -r Admin -f A -l Admin -e admin@example.org"
        preparation.append(["users", "create", *user.split()])
    ours = os.environ | {f"AIRFLOW__{name}": value for name, value in settings.items()}
    ours["AIRFLOW_HOME"] = str(home)
    denied = {name: value for name, value in ours.items() if not name.startswith("RAIDEN_PERF_")}
    denied["RAIDEN_PERF_HOME"] = DENIED

    def start(name, *words, environment=ours):
        return running(["airflow", name, *words], environment, home / f"{name}.log", ())

    for name, *words in preparation:
        with start(name, *words) as process:
            assert process.wait() == 0, (home / f"{name}.log").read_text()
    with (
        start("api-server") as server,
        start("dag-processor") as processor,
        start("scheduler", "--skip-serve-logs") as scheduler,
        start("triggerer", "--skip-serve-logs", environment=denied) as triggerer,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):

        def log_in():
            assert server.poll() is None, (home / "api-server.log").read_text()
            with contextlib.suppress(httpx.TransportError):
                reply = client.post("/auth/token", json={"username": "admin", "password": PASSWORD})
                return reply.raise_for_status().json()["access_token"]

        try:
            token = wait_for(log_in, "the API server", timeout_s=400)
            client.headers["Authorization"] = f"Bearer {token}"
            yield Airflow(client, home)
        finally:
            end([server, processor, scheduler, triggerer])
