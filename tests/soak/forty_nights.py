"""Forty real nights over SSH and a shaped link into PostgreSQL, with three events to explain.

    python -m tests.soak.forty_nights FOLDER

It needs root. The folder is left with the dashboard, an export of the history, and the logs.
"""

import contextlib
import http.server
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest

import tests.conftest  # noqa: F401 (keeps the frameworks away from the cloud's metadata server)
from tests.support.cli import cli_process
from tests.support.databases import running_postgres
from tests.support.pipeline import configure, query
from tests.support.pools import site
from tests.support.wheels import good_and_slow_wheels

NIGHTS, SLOW_LINK, RESTORED, SLOW_BUILD = 40, 21, 27, 37
LINK, SLOWER_LINK = "2000mbit", "1700mbit"
H2D_SPEED = 0.7

SAMPLING = {"budget_s": 0.6, "min_samples": 9, "max_samples": 500, "warmups": 2}
SIZES = {"num_layers": 4, "sampling": SAMPLING}
SHAPE = {"dtype": "fp32", "shape": [32, 32, 2, 8, 128], **SIZES}
CASES = [
    {"benchmark": "h2h", "block_size": 262144, "num_blocks": 32, **SIZES},
    {"benchmark": "dma", **SHAPE},
    {"benchmark": "d2d_read", **SHAPE},
]


@contextlib.contextmanager
def webhook():
    """Its Apprise URL, and the messages that it has received."""
    messages = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}", messages
        server.shutdown()


def live(folder, hosts, messages, wheels):
    """Run the nights, and return what each ended with."""
    changes = {
        1: lambda: (shutil.copy(wheels[0], folder / "wheels"), hosts.network.shape(LINK)),
        SLOW_LINK: lambda: hosts.network.shape(SLOWER_LINK),
        RESTORED: lambda: hosts.network.shape(LINK),
        SLOW_BUILD: lambda: shutil.copy(wheels[1], folder / "wheels"),
    }
    nights = {}
    for night in range(1, NIGHTS + 1):
        changes.get(night, lambda: None)()
        sent = len(messages)
        done = cli_process("nightly")
        (folder / f"night-{night:02}.log").write_text(done.stderr + done.stdout)
        incidents = query("SELECT id, hop, cause FROM incidents WHERE state = 'open' ORDER BY id")
        nights[night] = {
            "status": done.returncode,
            "incidents": [tuple(row) for row in incidents],
            "messages": [message["title"] for message in messages[sent:]],
        }
        print(f"night {night:2}: {nights[night]}", flush=True)
    return nights


def judge(nights, leftovers):
    """Each requirement, and whether it holds."""
    runs = [run for (run,) in query("SELECT id FROM runs ORDER BY started_at")]
    regressed = query("SELECT run_id FROM v_trend WHERE verdict = 'regressed'")
    bad_nights = {runs.index(run) + 1 for (run,) in regressed}
    link = {i[0] for n in range(SLOW_LINK, SLOW_BUILD) for i in nights[n]["incidents"]}
    third = [incident[1:] for incident in nights[SLOW_LINK + 2]["incidents"]]
    first = [incident[1:] for incident in nights[SLOW_BUILD]["incidents"]]
    events = [kind for (kind,) in query("SELECT kind FROM events ORDER BY id")]
    return {
        "every night is complete": all(night["status"] in (0, 1) for night in nights.values()),
        "nothing is regressed in the unchanged nights": min(bad_nights, default=99) >= SLOW_LINK,
        "the slow link is one incident within three nights, wire, environment": (
            len(link) == 1 and third == [("wire", "environment")]
        ),
        "it closes by itself": nights[SLOW_BUILD - 1]["incidents"] == [],
        "the slow build is caught on its first night, h2d, build": first == [("h2d", "build")],
        "each event is one message": (
            events == ["incident", "recovery", "incident"]
            and sum(len(night["messages"]) for night in nights.values()) == 3
        ),
        "no process, lease or temporary file is left": leftovers == [],
    }


def main(folder):
    for name in ("wheels", "tmp"):
        (folder / name).mkdir(parents=True)
    wheels = good_and_slow_wheels(folder / "builds", H2D_SPEED)
    with (
        running_postgres() as server,
        site("ssh", folder) as hosts,
        webhook() as (url, messages),
        pytest.MonkeyPatch.context() as patch,
    ):
        os.environ["RAIDEN_PERF_HOME"] = str(folder / "home")
        os.environ["RAIDEN_PERF_DB_URL"] = server.create_database()
        os.environ["TMPDIR"] = str(folder / "tmp")
        notifications = {"notifications": {"destinations": {"hook": {"url": url}}}}
        pool = hosts.settings | {"build": "wheels", "link": "veth-2gbit"}
        configure(folder, patch, CASES, pools={"lab": pool}, extra=notifications)
        nights = live(folder, hosts, messages, wheels)
        leftovers = [
            *hosts.leftovers(),
            *query("SELECT id FROM leases WHERE state != 'released'"),
            *folder.glob("home/drivers/*"),
            *folder.glob("tmp/*"),
        ]
        outcome = judge(nights, leftovers)
        cli_process("export", "--out", folder / "history.jsonl")
        (folder / "alerts.txt").write_text(cli_process("alerts", "list", "--all").stdout)
    for requirement, holds in outcome.items():
        print(f"{'holds ' if holds else 'FAILED'} {requirement}")
    print(*leftovers, f"The dashboard is {folder / 'home' / 'report.html'}", sep="\n")
    return all(outcome.values())


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).absolute()) else 1)
