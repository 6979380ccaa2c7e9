"""The noise between unchanged nights, beside that of release 0.1.0, whose nights take turns.

python -m tests.soak.steady_nights FOLDER
"""

import math
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

from raiden_perf.providers.install_plan import SITECUSTOMIZE_FILE
from raiden_perf.regression.scale import sigma_of_spread
from tests.soak.commands import DMA_CASE, site, timed
from tests.support.cli import cli_process
from tests.support.wheels import build_wheel, copy_release

NIGHTS = 12
#: The `smoke` suite's sizes, with the default sampling.
CASES = [
    DMA_CASE | {"shape": [8, 32, 2, 8, 128]},
    {"benchmark": "h2h", "block_size": 262144, "num_blocks": 8, "num_layers": 4},
    {"benchmark": "d2d_read", "num_blocks": 8, "block_size": 2, "num_layers": 4},
]
POOL = {"confirm_budget_s": 0, "congestion_control": "cubic"}


def installed_release(folder):
    packages = folder / "release" / "packages"
    if not packages.exists():
        wheel = build_wheel(copy_release(folder / "release" / "source"), folder / "release")
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", packages, wheel]
        subprocess.run([sys.executable, *install], check=True)
    # Or an editable install of this checkout would come first, and be held against itself.
    (packages / "sitecustomize.py").write_text(SITECUSTOMIZE_FILE.read_text())
    return packages


def noise_pct(env):
    """Of each series, by the detector's own robust estimate."""
    levels = defaultdict(list)
    with closing(sqlite3.connect(Path(env["RAIDEN_PERF_HOME"], "telemetry.db"))) as database:
        for series, value in database.execute("SELECT series, value FROM v_trend"):
            levels[series].append(math.log(value))
    return {series: 100 * sigma_of_spread(own) for series, own in sorted(levels.items())}


def main(folder):
    release = {"PYTHONPATH": str(installed_release(folder))}
    sites = {
        "0.1.0": site(folder / "nights-then", CASES, **POOL) | release,
        "now": site(folder / "nights-now", CASES, **POOL),
    }
    assert "0.1.0" in cli_process("--version", env=sites["0.1.0"], cwd=folder).stdout
    times_s = defaultdict(list)
    for night in range(NIGHTS):
        for name in list(sites)[:: 1 if night % 2 else -1]:
            times_s[name].append(timed(sites[name], "nightly")[1])
    found = {}
    for name, env in sites.items():
        noise = noise_pct(env).values()
        found[name] = (median(noise), median(times_s[name]))
        print(f"{name}: median noise {found[name][0]:.2f} %, in {found[name][1]:.1f} s a night")
        print("  each series:", *(f"{each:.1f}" for each in noise))
    (then_pct, then_s), (now_pct, now_s) = found.values()
    return now_pct <= then_pct / 2 and now_s <= then_s


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).absolute()) else 1)
