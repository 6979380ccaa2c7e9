"""Calling the agent on a host."""

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from raiden_perf.errors import RunError, UsageError
from raiden_perf.providers.base import Lease

CALL_TIMEOUT_S = 120
#: In the order in which they import each other.
AGENT_MODULES = (
    "files", "processes", "commands", "installs", "cpus", "turns", "jobs", "tpu_logs", "main",
)  # fmt: skip
#: Reads the agent's source from the standard input, and runs it from memory.
LOADER = (
    "import json,sys,types\n"
    "agent=sys.modules['agent']=types.ModuleType('agent');agent.__path__=[]\n"
    "for name,source in json.loads(sys.stdin.buffer.readline()):\n"
    " module=sys.modules['agent.'+name]=types.ModuleType('agent.'+name)\n"
    " module.__package__='agent';exec(compile(source,name,'exec'),vars(module))\n"
    "module.main()"
)
#: What follows a Python's name. The last word only names the process.
AGENT_ARGUMENTS = ("-I", "-S", "-c", LOADER, "raiden-perf-agent")


class Host(ABC):
    """A machine on which the agent can be run."""

    def __init__(self, name: str, address: str, work_dir: str) -> None:
        self.name = name
        #: Where its worker listens.
        self.address = address
        self.work_dir = work_dir

    @abstractmethod
    def run_agent(self, stdin: Iterable[bytes]) -> tuple[int, bytes, bytes]:
        """Give the agent's exit status, output and errors, or raise UnreachableError."""

    def call(
        self, call: str, lease: Lease | None, upload: Path | None = None, **arguments: object
    ) -> dict[str, Any]:
        request = {"call": call, "work_dir": self.work_dir, "lease": _record(lease), **arguments}
        status, output, errors = self.run_agent(_message(request, upload))
        if status or not output.rstrip().endswith(b"}"):
            lines = errors.decode(errors="replace").strip().splitlines()
            cause = lines[-1] if lines else f"exit status {status}"
            raise RunError(f"{self.name}: the agent, which needs Python 3.9, failed: {cause}")
        reply: dict[str, Any] = json.loads(output.rstrip().rpartition(b"\n")[2])
        if "error" in reply:
            raise RunError(f"{self.name}: {reply['error']}")
        return reply


def _record(lease: Lease | None) -> dict[str, object]:
    if lease is None:
        return {}
    names = {"id": lease.id, "owner": lease.owner, "generation": lease.generation}
    return {**names, "expires_at": lease.expires_at.timestamp()}


def _message(request: dict[str, object], upload: Path | None) -> Iterator[bytes]:
    yield _agent_source() + json.dumps(request).encode() + b"\n"
    if upload:
        try:
            with upload.open("rb") as file:
                yield from iter(lambda: file.read(1 << 20), b"")
        except OSError as error:
            raise UsageError(f"cannot read the wheel {upload}: {error.strerror}") from None


@functools.cache
def _agent_source() -> bytes:
    folder = Path(__file__).with_name("agent")
    modules = [(name, (folder / f"{name}.py").read_text("utf-8")) for name in AGENT_MODULES]
    return json.dumps(modules).encode() + b"\n"
