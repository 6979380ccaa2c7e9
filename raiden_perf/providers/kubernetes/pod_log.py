"""Reading back what `relay` wrote to a pod's log."""

import base64
import json
import zlib
from dataclasses import dataclass, field

from raiden_perf.model.jobs import LOG_FILE
from raiden_perf.providers.kubernetes.relay import MARK


@dataclass
class PodLog:
    #: The latest whole copy of each file.
    files: dict[str, bytes] = field(default_factory=dict)
    returncode: int | None = None


def read_pod_log(data: bytes) -> PodLog:
    """Read a log, which may lack its beginning or break off anywhere."""
    log, text, began = PodLog(), [], False
    pieces: dict[str, list[str]] = {}
    for line in data.splitlines(keepends=True):
        if not line.startswith(MARK):
            text.append(line)
            continue
        try:
            record = json.loads(line.removeprefix(MARK))
            began = began or "began" in record
            log.returncode = record.get("returncode", log.returncode)
            if name := record.get("file"):
                pieces[name] = [*pieces.get(name, [])[: record["index"]], record["piece"]]
                if len(pieces[name]) == record["count"]:
                    log.files[name] = zlib.decompress(base64.b64decode("".join(pieces.pop(name))))
        except (ValueError, KeyError, TypeError, AttributeError, zlib.error):
            continue
    # After a rotation, the part that was fetched before is the only copy of the beginning.
    is_rotated = not began and bool(log.files)
    if data:
        log.files["worker-end.log" if is_rotated else LOG_FILE] = b"".join(text)
    return log
