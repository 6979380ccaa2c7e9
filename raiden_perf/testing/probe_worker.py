"""A worker that reports how it was started, then does as its attempt's id says.

It is packed as a build of this package, to try a provider apart from the benchmarks.
"""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

import raiden_perf


def write(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(".partial")
    partial.write_text(json.dumps(value))
    partial.replace(path)


def meet_peer(folder: Path, job: dict[str, Any]) -> None:
    if job["role"] == "sender":
        with socket.create_server((job["address"], job["control_port"])) as server:
            write(folder / "progress.json", {"current_case": "listening"})
            server.accept()[0].sendall(b"hello")
    else:
        with socket.create_connection((job["sender_address"], job["control_port"])) as peer:
            assert peer.recv(5) == b"hello"


def log_as_libtpu_does() -> None:
    """It makes the folder, writes a file for each process, and links to the newest."""
    folder = Path(os.environ["TPU_LOG_DIR"])
    folder.mkdir(exist_ok=True)
    name = "tpu_driver.host.user.log.INFO.20260101-000000.7"
    (folder / name).write_text(hashlib.shake_128(b"").hexdigest(6 << 20) + "\nchip 0 is wedged\n")
    (folder / "tpu_driver.INFO").symlink_to(name)


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    token = sys.stdin.readline().strip()
    behaviour, _, variant = job["attempt_id"].partition("-")
    print(f"probe {job['role']} started")
    if variant == "libtpu":
        log_as_libtpu_does()
    if behaviour == "meet":
        meet_peer(folder, job)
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
    write(folder / "results/00000.json", report)
    write(folder / "progress.json", {"cases_done": 1, "field_of_a_newer_build": 1})
    if behaviour == "stay":
        signal.pause()
    if behaviour == "fail":
        sys.exit("probe failed on purpose")
    write(folder / "progress.json", {"state": "done", "cases_done": 1})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
