"""The first process of a worker's pod: it runs the worker, and copies its files to the pod's log.

The log outlives the container, even one that ran out of memory, and needs no volume and no
permission in the pod. This file runs alone, so it uses only the standard library.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

MARK = b"@raiden-perf "
#: Container runtimes split longer lines at 16 KiB.
PIECE_CHARACTERS = 12_000
#: The kubelet rotates a log at 10 MiB by default and then serves only its newest part, so the
#: worker's own output and its heartbeats must leave room for the results.
LIVE_LOG_BYTES = 2 << 20
FINAL_LOG_BYTES = 256 << 10
#: libtpu writes a log for each process. The ends of the newest are kept.
TPU_LOG_DIR = "tpu_logs"
TPU_LOGS = 16
TPU_LOG_BYTES = 64 << 10
HEARTBEAT_S = 10
TICK_S = 0.2


def emit(**record: object) -> None:
    sys.stdout.buffer.write(MARK + json.dumps(record).encode() + b"\n")


def emit_file(name: str, data: bytes) -> None:
    text = base64.b64encode(zlib.compress(data)).decode()
    pieces = [text[at : at + PIECE_CHARACTERS] for at in range(0, len(text), PIECE_CHARACTERS)]
    for index, piece in enumerate(pieces):
        emit(file=name, index=index, count=len(pieces), piece=piece)


class Relay:
    def __init__(self, folder: Path, heartbeat_s: float) -> None:
        self._folder = folder
        self._heartbeat_s = heartbeat_s
        self._log_offset = 0
        self._sent: set[Path] = {folder / "worker.log", folder / "progress.json"}
        self._progress: dict[str, object] = {}
        self._progress_at = 0.0

    def forward(self, final: bool) -> None:
        # Read first and sent last, it never counts a result that the log lacks.
        path = self._folder / "progress.json"
        progress = path.read_bytes() if path.exists() else b"{}"
        self._forward_log(final)
        for path in sorted(set(self._folder.rglob("*")) - self._sent):
            name = path.relative_to(self._folder).as_posix()
            is_wanted = "/." not in f"/{name}" and not name.startswith(f"{TPU_LOG_DIR}/")
            if path.is_file() and is_wanted and (final or name.endswith(".json")):
                emit_file(name, path.read_bytes())
                self._sent.add(path)
        if final:
            self._forward_tpu_logs()
        self._forward_progress(progress, final)
        sys.stdout.buffer.flush()

    def _forward_log(self, final: bool) -> None:
        with (self._folder / "worker.log").open("rb") as log:
            if final:
                skipped = log.seek(0, os.SEEK_END) - FINAL_LOG_BYTES - self._log_offset
                log.seek(self._log_offset + max(0, skipped))
                note = f"[{skipped} bytes of the log are left out]\n" if skipped > 0 else ""
                text = note.encode() + log.read()
                text += b"\n" if text and not text.endswith(b"\n") else b""
            else:
                log.seek(self._log_offset)
                text = log.read(max(0, LIVE_LOG_BYTES - self._log_offset))
                text = text[: text.rfind(b"\n") + 1]
                self._log_offset += len(text)
        sys.stdout.buffer.write(text)

    def _forward_tpu_logs(self) -> None:
        logs = [p for p in self._folder.glob(f"{TPU_LOG_DIR}/*") if p.is_file()]
        written_at = {path: path.stat().st_mtime for path in logs if not path.is_symlink()}
        for path in sorted(written_at, key=written_at.__getitem__)[-TPU_LOGS:]:
            with path.open("rb") as log:
                log.seek(max(0, path.stat().st_size - TPU_LOG_BYTES))
                emit_file(f"{TPU_LOG_DIR}/{path.name}", log.read(TPU_LOG_BYTES))

    def _forward_progress(self, data: bytes, final: bool) -> None:
        progress = json.loads(data)
        is_news = progress | {"heartbeat": 0} != self._progress | {"heartbeat": 0}
        is_due = time.monotonic() - self._progress_at >= self._heartbeat_s
        if progress and (final or is_news or (is_due and progress != self._progress)):
            emit_file("progress.json", data)
            self._progress, self._progress_at = progress, time.monotonic()


def main() -> None:
    secret = Path(__file__).parent
    task = json.loads((secret / "task.json").read_text())
    folder = Path(sys.argv[1]) / task["name"]
    folder.mkdir()
    (folder / "job.json").write_text(json.dumps(task["job"] | {"address": os.environ["POD_IP"]}))
    emit(began=True)
    os.environ.setdefault("TPU_LOG_DIR", TPU_LOG_DIR)
    with (folder / "worker.log").open("ab") as log:
        worker = subprocess.Popen(
            [sys.executable, "-m", "raiden_perf.bench.worker", str(folder)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=folder,
            env={**os.environ, **task["env"], "PYTHONUNBUFFERED": "1", "PYTHONSAFEPATH": "1"},
        )
    signal.signal(signal.SIGTERM, lambda *_: worker.kill())
    relay = Relay(folder, min(HEARTBEAT_S, task["job"]["settings"]["peer_timeout_s"] / 10))
    token: bytes | None = (secret / "token").read_bytes() + b"\n"
    while worker.returncode is None:
        try:
            worker.communicate(token, timeout=TICK_S)
        except subprocess.TimeoutExpired:
            token = None
        relay.forward(final=worker.returncode is not None)
    emit(returncode=worker.returncode)
    sys.exit(worker.returncode != 0)


if __name__ == "__main__":
    main()
