"""The agent's calls: one line of JSON in, perhaps followed by a file, and one line out."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import random
import shutil
import socket
import sys
import time
from pathlib import Path
from typing import Any

from . import jobs
from .files import AgentError, locked, read_json, write_json
from .installs import wheel_path
from .tpu_logs import TPU_LOG_DIR, read_tails

Message = dict[str, Any]
#: Below the ports that Linux gives to outgoing connections.
CONTROL_PORTS = range(20000, 32768)


class Agent:
    def __init__(self, work_dir: Path, lease: Message) -> None:
        self.work_dir = work_dir
        self.lease = lease
        self.lease_dir = work_dir / "leases" / lease.get("id", "")

    def held(self, _: Message) -> Message:
        records = map(read_json, sorted(self.work_dir.glob("leases/*/lease.json")))
        return {"leases": [record for record in records if record]}

    def hold(self, _: Message) -> Message:
        """Hold the host for the lease, or say whose it is."""
        with locked(self.work_dir):
            leases = self.held({})["leases"]
            others = [other for other in leases if not self._is_ours(other)]
            for other in others:
                if other["expires_at"] > time.time() or other["id"] == self.lease["id"]:
                    return {"holder": other}
            for other in others:
                _stop_all(self.work_dir / "leases" / other["id"], "its lease expired")
            record = read_json(self.lease_dir / "lease.json") or {"free_port": _free_port()}
            write_json(self.lease_dir / "lease.json", {**record, **self.lease})
        return {"holder": None}

    def launch(self, request: Message) -> Message:
        """Launch a job once, or name the wheels that must be uploaded first."""
        folder = self.lease_dir / request["name"]
        with locked(self.work_dir):
            record = read_json(self.lease_dir / "lease.json")
            if not record or not self._is_ours(record):
                return {"lost": True}
            if jobs.was_launched(folder):
                return {}
            if record["expires_at"] <= time.time():
                raise AgentError(f"lease {record['id']} has expired; raise the pool's `lease_s`")
            packages = (plan[part] for plan in request["plans"] for part in ("build", "worker"))
            wheels = [package for package in packages if package and package["kind"] == "wheel"]
            if wanted := [w for w in wheels if not wheel_path(self.work_dir, w).exists()]:
                return {"wanted": wanted}
            for job in (turn["job"] for turn in request["turns"]):
                job["control_port"] = job["control_port"] or record["free_port"]
            jobs.launch(self.work_dir, folder, request, record["expires_at"])
        return {}

    def upload(self, request: Message) -> Message:
        path = wheel_path(self.work_dir, request["package"])
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.getpid()}.partial")
        digest = hashlib.sha256()
        try:
            with partial.open("wb") as file:
                while chunk := sys.stdin.buffer.read(1 << 20):
                    digest.update(chunk)
                    file.write(chunk)
            if digest.hexdigest() != request["package"]["revision"]:
                raise AgentError(f"{path.name} does not have the SHA-256 recorded for its build")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return {}

    def status(self, request: Message) -> Message:
        folder = self.lease_dir / request["name"]
        deadline = time.monotonic() + request.get("wait_s", 0)
        while (state := jobs.status(folder))["process"] == "starting":
            if time.monotonic() >= deadline:
                break
            time.sleep(0.05)
        return state

    def await_end(self, request: Message) -> Message:
        jobs.await_end(self.lease_dir / request["name"], request["limit_s"])
        return {}

    def fetch(self, request: Message) -> Message:
        folder = self.lease_dir / request["name"]
        tpu_logs = {str(path.relative_to(folder)) for path in folder.glob(f"{TPU_LOG_DIR}/**/*")}
        files = jobs.read_files(folder, tpu_logs.union(request["skipped"]))
        if tpu_logs and jobs.status(folder)["process"] == "exited":
            for name, tail in read_tails(folder).items():
                files[name] = base64.b64encode(tail).decode()
        return {"files": files}

    def stop(self, request: Message) -> Message:
        jobs.stop(self.lease_dir / request["name"])
        return {}

    def discard(self, request: Message) -> Message:
        """End a job and forget it, so that it can be launched again."""
        self.stop(request)
        shutil.rmtree(self.lease_dir / request["name"], ignore_errors=True)
        return {}

    def release(self, _: Message) -> Message:
        if self.lease_dir.exists():
            with locked(self.work_dir):
                record = read_json(self.lease_dir / "lease.json")
                if self.lease_dir.exists() and (not record or self._is_ours(record)):
                    _stop_all(self.lease_dir, "stopped")
                    shutil.rmtree(self.lease_dir)
        return {}

    def _is_ours(self, record: Message) -> bool:
        return all(record[key] == self.lease[key] for key in ("id", "owner"))


def _stop_all(lease_dir: Path, reason: str) -> None:
    for folder in lease_dir.iterdir():
        jobs.stop(folder, reason)


def _free_port() -> int:
    for port in random.sample(CONTROL_PORTS, 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise AgentError("no port is free on the loopback interface")


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    agent = Agent(Path(request["work_dir"]).expanduser().absolute(), request["lease"])
    try:
        reply = getattr(agent, request["call"])(request)
    except (AgentError, OSError) as error:
        reply = {"error": str(error)}
    # On a line of its own, whatever the host's login scripts have printed.
    print("\n" + json.dumps(reply), flush=True)
