"""Rates that other programs measure: `raiden-perf bench`, and iperf3."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from raiden_perf.model.results import Result, ResultDocument

LOOPBACK = "127.0.0.1"
_TIMEOUT_S = 300.0
_WATCH_INTERVAL_S = 0.1
_SAMPLING = {"budget_s": 0.7, "min_samples": 3, "warmups": 1}


class BenchError(Exception):
    """A measurement gave no figure."""


@dataclass(frozen=True)
class Work:
    block_bytes: int
    num_blocks: int

    @property
    def nbytes(self) -> int:
        return self.block_bytes * self.num_blocks

    def shrunk(self, factor: int) -> "Work":
        return Work(self.block_bytes, max(1, self.num_blocks // factor))

    def __str__(self) -> str:
        kib = self.block_bytes // 2**10
        return f"{f'{kib // 2**10} MiB' if kib >= 2**10 else f'{kib} KiB'} × {self.num_blocks}"


class PeakMemory:
    """The highest peak of resident memory among a command's processes."""

    nbytes = 0

    def watch(self, process: psutil.Process) -> None:
        # getrusage would report this process's own peak, which a child inherits.
        with suppress(psutil.NoSuchProcess, OSError, IndexError):
            for each in (process, *process.children(recursive=True)):
                status = Path(f"/proc/{each.pid}/status").read_text()
                self.nbytes = max(self.nbytes, 1024 * int(status.split("VmHWM:")[1].split()[0]))


def _output(*words: object, watch: Callable[[psutil.Process], None] | None = None) -> str:
    command, deadline = [str(word) for word in words], time.monotonic() + _TIMEOUT_S
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(
                    timeout=_WATCH_INTERVAL_S if watch else _TIMEOUT_S
                )
                if process.returncode:
                    raise BenchError(f"{' '.join(command)} failed: {(errors or output).strip()}")
                return output
            if watch:
                watch(psutil.Process(process.pid))
        process.kill()
    raise BenchError(f"{' '.join(command)} gave no result in {_TIMEOUT_S:g} s")


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def bench(
    benchmark: str, cases: Sequence[Mapping[str, object]], memory: PeakMemory | None = None
) -> tuple[Result, ...]:
    """A result for each case, in one layer of shuffled blocks. One that is not `ok` is an error."""
    common = {"benchmark": benchmark, "num_layers": 1, "scatter": True}
    tables = ", ".join(_toml({**common, **case}) for case in cases)
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as suite:
        print(f"sampling = {_toml(_SAMPLING)}\ncases = [{tables}]", file=suite, flush=True)
        command = (sys.executable, "-m", "raiden_perf", "bench", benchmark.replace("_", "-"))
        flags = ("--suite", suite.name, "--json")
        output = _output(*command, *flags, watch=memory.watch if memory else None)
    return ResultDocument.model_validate_json(output).results


def rate(result: Result) -> float:
    assert result.value is not None
    return result.value


def iperf3_rate(work: Work, streams: int) -> float:
    """The median of its intervals. It sends one buffer again and again, and verifies nothing."""
    serve = ["iperf3", "--server", "--one-off", "--bind", LOOPBACK, "--forceflush", "--interval=0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout is not None
            server.stdout.readline()  # It prints once it listens.
            flags = (f"--parallel={streams}", f"--length={work.block_bytes}", "--interval=0.2")
            report = _output("iperf3", "--client", LOOPBACK, "--json", "--time=2", *flags)
        finally:
            server.kill()
    rates = sorted(part["sum"]["bits_per_second"] / 8 for part in json.loads(report)["intervals"])
    return float(rates[len(rates) // 2])
