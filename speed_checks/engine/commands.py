"""Rates that other programs measure: `raiden-perf bench`, and iperf3."""

import json
import subprocess
import sys

from .harness import LOOPBACK, TIMEOUT_S, BenchError, Work


def _output(*words: object) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
    if done.returncode:
        raise BenchError(f"{' '.join(command)} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def raiden_perf_rate(benchmark: str, **flags: object) -> float:
    """Bytes a second, with every round verified."""
    words = [f"--{name}={value}" for name, value in flags.items()]
    command = (sys.executable, "-m", "raiden_perf", "bench", benchmark, "--scatter", "--json")
    (result,) = json.loads(_output(*command, *words))["results"]
    if not result["verified"]:
        raise BenchError(f"{benchmark} is {result['status']}: {result['reason']}")
    return float(result["value"])


def h2h_rate(work: Work, streams: int, samples: int = 20) -> float:
    return raiden_perf_rate(
        "h2h",
        num_layers=1,
        block_size=work.block_bytes,
        num_blocks=work.num_blocks,
        parallelism=streams,
        iterations=samples,
    )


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
