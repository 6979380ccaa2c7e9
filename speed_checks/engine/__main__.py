"""Print the engine's targets with today's ratios. Status: 1 if one is missed, 3 on a failure."""

import argparse
import os
import shutil
import subprocess
import sys

import psutil

from .commands import LOOPBACK, BenchError
from .targets import PARTS, Row, missing_peers

_INSIDE = "RAIDEN_PERF_BENCH_NAMESPACE"


def _enter_private_network(congestion_control: str) -> None:
    """Some peers listen on every interface, and none should decide its own congestion control."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if absent := [tool for tool in ("unshare", "ip", "tc") if not shutil.which(tool)]:
        raise BenchError(f"install util-linux and iproute2: {', '.join(absent)} not found")
    if _INSIDE not in os.environ:
        as_root = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", "--net", *as_root, *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {_INSIDE: "1"})
    if _loopback_is_up():
        raise BenchError(f"this is not a new network namespace; unset {_INSIDE}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    route = ["table", "local", "local", LOOPBACK, "dev", "lo", "congctl", congestion_control]
    subprocess.run(["ip", "route", "replace", *route], check=True)


def _loopback_is_up() -> bool:
    return bool(subprocess.check_output(["ip", "link", "show", "dev", "lo", "up"]).strip())


def _print_table(rows: list[Row]) -> None:
    print("| Work | raiden-perf | Against | Ratio | Target | |\n|---|---|---|---|---|---|")
    for row in rows:
        ratio = "" if row.ratio is None else f"{row.ratio:.2f}"
        print(
            "|", " | ".join((row.work, row.ours, row.against, ratio, row.target, row.verdict)), "|"
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m speed_checks.engine", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--congestion-control", default="cubic", help="for all (default: cubic)")
    parser.add_argument(
        "--shrink", type=int, choices=[1, 4, 16], default=1, help="divide the blocks, to try it out"
    )
    arguments = parser.parse_args()
    rows: list[Row] = []
    psutil.cpu_times_percent()  # The next call counts from here.
    try:
        _enter_private_network(arguments.congestion_control)
        print(f"Cores: {len(os.sched_getaffinity(0))}; load: {os.getloadavg()[0]:.2f}; ", end="")
        print(f"congestion control: {arguments.congestion_control}.")
        if absent := missing_peers():
            print(f"Not installed: {', '.join(absent)}. See docs/performance.md.")
        for part in arguments.only:
            sys.stdout.flush()
            print(f"Measuring {part}", file=sys.stderr)
            rows.extend(PARTS[part](arguments.shrink))
    except (BenchError, subprocess.SubprocessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 3
    finally:
        if rows:
            _print_table(rows)
            # A virtual machine can look idle and still wait for its cores.
            print(f"The hypervisor kept {psutil.cpu_times_percent().steal:.0f} % of the time.")
    return int(any(row.verdict == "MISSED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
