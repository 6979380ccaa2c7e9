"""A worker that reports how it was started, then does as its attempt's id says.

It is packed as a build of this package, to try the providers apart from the benchmarks.
"""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import raiden_perf

folder = Path(sys.argv[1])
job = json.loads((folder / "job.json").read_text())
token = sys.stdin.readline().strip()
behaviour = job["attempt_id"].partition("-")[0]


def write(name, value):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / ".partial").write_text(json.dumps(value))
    (folder / ".partial").replace(folder / name)


def meet_peer():
    if job["role"] == "sender":
        with socket.create_server((job["address"], job["control_port"])) as server:
            write("progress.json", {"current_case": "listening"})
            server.accept()[0].sendall(b"hello")
    else:
        with socket.create_connection((job["sender_address"], job["control_port"])) as peer:
            assert peer.recv(5) == b"hello"


print(f"probe {job['role']} started")
if behaviour == "meet":
    meet_peer()
if behaviour in ("stay", "orphan"):
    child = [sys.executable, "-S", "-c", "import signal; signal.pause()"]
    subprocess.Popen(child, start_new_session=True)
report = {
    "version": raiden_perf.__version__,
    "token_sha256": hashlib.sha256(token.encode()).hexdigest(),
    "variables": {k: v for k, v in os.environ.items() if "PROBE" in k or token in v},
    "job": job,
    # Large and incompressible, so that it cannot travel in one piece.
    "filler": hashlib.shake_128(b"").hexdigest(40_000),
}
write("results/00000.json", report)
write("progress.json", {"cases_done": 1, "field_of_a_newer_build": 1})
if behaviour == "stay":
    signal.pause()
if behaviour == "fail":
    sys.exit("probe failed on purpose")
write("progress.json", {"state": "done", "cases_done": 1})
