"""How much of the default `cpu` night's lease its timed calls take.

    .venv/bin/python -m speed_checks.timed_nshare [FLAGS OF `raiden-perf nightly`]

It runs a first night with no configuration, in a state folder of its own. Only the stored samples
count as timed: warm-ups do not.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter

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
    timed_ns: Counter[str] = Counter()
    # A latency and a bandwidth may be of the same calls.
    for name, samples_ns in {(f"{r.benchmark} {r.framework}", r.samples_ns) for r in results}:
        timed_ns[name] += sum(samples_ns)
    for name, total_ns in sorted(timed_ns.items()):
        print(f"{name:20}{total_ns / 1e9:7.1f} s timed")
    share = timed_ns.total() / 1e9 / lease_s
    print(f"{'workers':20}{workers_s:7.1f} s\n{'lease':20}{lease_s:7.1f} s")
    print(f"Timed calls take {share:.1%} of the lease; the target is {TARGET:.1%}")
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
