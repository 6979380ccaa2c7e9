"""How often and how soon the whole `compare` command gets one `dma` case right, on real wheels.

    python -m tests.soak.compare_rates FOLDER

The three kinds of check take turns, so that all meet the same machine. A kind ends once it has
missed more often than its target allows.
"""

import sys
from pathlib import Path
from statistics import median

from tests.soak.commands import DMA_CASE, site, timed, wheel_at_speed

CHECKS = 10
#: What the command needs beside its rounds.
OVERHEAD_S = 21
#: The new build's speed, the command's time limit, its flags, and the status that is right. The
#: unchanged build is a wheel of its own, so that it gets its own workers, as a real one would.
KINDS = {
    "15 % slower": (0.85, 60, (), 1),
    "5 % slower": (0.95, 240, (), 1),
    "unchanged": (1.0001, 120, ("--require-conclusive",), 0),
}
ORDER = ("15 % slower", "unchanged", "5 % slower", "unchanged")
NEEDED_SHARE = {"15 % slower": 0.9, "5 % slower": 0.8, "unchanged": 0.9}


def misses(name, checks):
    _, limit_s, _, right = KINDS[name]
    return sum(status != right or took_s > limit_s for status, took_s in checks)


def has_missed(name, checks):
    planned = ORDER.count(name) * CHECKS
    return planned - misses(name, checks) < NEEDED_SHARE[name] * planned


def main(folder):
    wheels = {speed: wheel_at_speed(folder, speed) for speed, *_ in [(1,), *KINDS.values()]}
    env = site(folder / "compare", [DMA_CASE], allow=[folder / "builds"])
    found = {name: [] for name in KINDS}
    for name in ORDER * CHECKS:
        if has_missed(name, found[name]):
            continue
        speed, limit_s, flags, _ = KINDS[name]
        builds = ("--build", wheels[speed], "--against", wheels[1])
        budget = ("--budget-s", limit_s - OVERHEAD_S)
        check, took_s = timed(env, "compare", *builds, *budget, *flags, "--json")
        found[name].append((check["exit_status"], took_s))
        rows = (
            "{metric:.3} {outcome} {ratio:.3f} ({rounds})".format(**r) for r in check["comparisons"]
        )
        print(
            f"{name}: status {check['exit_status']} in {took_s:.0f} s", *rows, sep="; ", flush=True
        )
    false_alarms = sum(status == 1 for status, _ in found["unchanged"])
    is_met = false_alarms <= len(found["unchanged"]) / 20
    for name, (_, limit_s, *_) in KINDS.items():
        hits = len(found[name]) - misses(name, found[name])
        times = [took_s for _, took_s in found[name]]
        print(
            f"{name}: right within {limit_s} s in {hits} of {len(times)}; "
            f"median {median(times):.0f} s, longest {max(times):.0f} s"
        )
        is_met &= not has_missed(name, found[name])
    print(f"unchanged: called slower {false_alarms} times")
    return is_met


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).absolute()) else 1)
