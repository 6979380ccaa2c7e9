"""How much of the default `cpu` night's lease its timed calls take.

    .venv/bin/python -m speed_checks.timed_share [FLAGS OF `raiden-perf nightly`]

It runs a first night with no configuration, in a state folder of its own. Only the stored samples
count towards the target. The warm-ups' times are not stored, so they are estimated.
"""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from statistics import median
from typing import Any

from raiden_perf.store import Store, open_store
from raiden_perf.store.operations import Attempt, LeaseRecord
from raiden_perf.store.results import read_results

TARGET = 1 / 3


def report(store: Store) -> float:
    with store.read() as connection:
        [lease] = LeaseRecord.read(connection)
        attempts = Attempt.read(connection, purpose="measure")
        results = [stored.result for stored in read_results(connection, lease.run_id)]
    assert lease.held_at is not None
    assert lease.released_at is not None
    lease_s = (lease.released_at - lease.held_at).total_seconds()
    workers_s = sum(
        (each.ended_at - each.created_at).total_seconds() for each in attempts if each.ended_at
    )
    sampled_s: dict[str, float] = defaultdict(float)
    warmups_s = 0.0
    # A latency and a bandwidth may be of the same calls.
    for result in {each.samples_ns: each for each in results if each.samples_ns}.values():
        details: dict[str, Any] = result.details
        sampled_s[f"{result.benchmark} {result.framework}"] += sum(result.samples_ns) / 1e9
        warmups = details.get("warmups", 0) * len(details.get("slice_values", [result.value]))
        warmups_s += warmups * median(result.samples_ns) / 1e9
    rows = {**dict(sorted(sampled_s.items())), "warm-ups, about": warmups_s}
    for name, seconds in (rows | {"the workers": workers_s, "the lease": lease_s}).items():
        print(f"{name:20}{seconds:7.1f} s")
    share = sum(sampled_s.values()) / lease_s
    print(f"Samples take {share:.1%} of the lease; the target is {TARGET:.1%}")
    print(f"With the warm-ups it is about {share + warmups_s / lease_s:.1%}")
    return share


def main(flags: list[str]) -> int:
    for name in [name for name in os.environ if name.startswith("RAIDEN_PERF_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as home:
        os.environ["RAIDEN_PERF_HOME"] = home
        command = [sys.executable, "-m", "raiden_perf", "nightly", *flags]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        with open_store() as store:
            return 0 if report(store) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
