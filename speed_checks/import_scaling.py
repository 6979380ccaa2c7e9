"""Whether `import` takes more than ten times the time or memory for ten times the input.

    python -m speed_checks.import_scaling [--measurements 10000]

Each import is the real command, in a process of its own, into a new SQLite database. The cost of
importing a tiny file is subtracted. The exit status is 1 if a ratio is above 12, which is 10 with
room for noise.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pathlib import Path

SERIES = 200
MAX_RATIO = 12


def long_csv(count: int) -> Iterator[str]:
    yield "date,commit,name,value,unit\n"
    for n in range(count):
        day = date(2000, 1, 1) + timedelta(days=n // SERIES)
        yield f"{day},c{n // SERIES},case-{n % SERIES},{10 + n % 97 / 8},GB/s\n"


def google_benchmark(count: int) -> Iterator[str]:
    rows = [{"name": f"BM/{n}", "real_time": n + 1.5, "cpu_time": n} for n in range(count // 2)]
    yield json.dumps({"context": {"date": "2025-01-01"}, "benchmarks": rows}, indent=2)


def telemetry(count: int) -> Iterator[str]:
    for n in range(count // 2):
        case = {
            "test_name": "test",
            "dtype": "bf16",
            "num_layers": 1 + n % SERIES,
            "shape": [8, 128],
        }
        latencies = {"d2h_latency_median_ms": 1 + n % 7, "h2d_latency_median_ms": 2}
        yield json.dumps(case | latencies | {"timestamp": 17e8 + n}) + "\n"


def cost(make: Callable[[int], Iterator[str]], count: int) -> tuple[float, float]:
    """The CPU seconds and the peak MiB of one import."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        # A child starts with its parent's peak memory, so the file is made in a fork.
        if not (writer := os.fork()):
            with path.open("w") as file:
                file.writelines(make(count))
            os._exit(0)
        os.waitpid(writer, 0)
        process = subprocess.Popen(
            [sys.executable, "-m", "raiden_perf", "import", path],
            env=os.environ | {"RAIDEN_PERF_DB_URL": f"sqlite:///{folder}/telemetry.db"},
            stdout=subprocess.DEVNULL,
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit("the import failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measurements", type=int, default=10_000)
    count = parser.parse_args().measurements
    print(f"{count} and {10 * count} measurements, beyond the cost of 2")
    ratios = []
    for make in (long_csv, google_benchmark, telemetry):
        costs = [cost(make, size) for size in (2, count, 10 * count)]
        line = f"{make.__name__:18}"
        for unit, (base, small, large) in zip(("s", "MiB"), zip(*costs, strict=True), strict=True):
            ratios.append((large - base) / (small - base))
            line += f" {small - base:6.1f} {large - base:6.1f} {unit} ({ratios[-1]:4.1f}×)"
        print(line)
    return 0 if max(ratios) <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
