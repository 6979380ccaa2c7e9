"""How often the whole `bisect` command names the right one of 64 commits, and in what time.

    python -m tests.soak.bisect_rates FOLDER

Each history holds this package. From one commit on, its engine copies H2D 10 % slower, and two
other commits do not build. The engine is compiled beforehand, so a commit builds in seconds.
"""

import random
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path
from statistics import median

from tests.soak.commands import DMA_CASE, site, timed, wheel_at_speed

COMMITS, SEARCHES = 64, 10
PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import pathlib, zipfile
def build_wheel(folder, *settings, **named):
    with zipfile.ZipFile(pathlib.Path(folder, {name!r}), "w") as wheel:
        for path in pathlib.Path("files").rglob("*"):
            if path.is_file():
                wheel.write(path, path.relative_to("files"))
    return {name!r}
"""
#: From the choice of a build to the start of its first job.
BUILDING_S = """
    SELECT TOTAL(86400 * (julianday(a.created_at) - julianday(e.round_sets ->> '$[0].planned_at')))
    FROM experiments e JOIN attempts a ON a.run_id = e.run_id AND a.purpose = e.purpose
        AND a.round = e.round_sets ->> '$[0].first_turn' AND a.number = 1
    WHERE e.run_id = ?
"""


def history(repository, good, slow, culprit, broken):
    """The commits' hashes, oldest first."""

    def git(*words):
        author = ("-c", "user.name=soak", "-c", "user.email=soak@example.org")
        return subprocess.check_output(["git", "-C", repository, *author, *words], text=True)

    if not repository.exists():
        repository.mkdir(parents=True)
        git("init", "--quiet")
        (repository / "pyproject.toml").write_text(PROJECT)
        for number in range(COMMITS):
            if number in (0, culprit):
                with zipfile.ZipFile(slow if number else good) as wheel:
                    wheel.extractall(repository / "files")
            fault = "raise SystemExit('it does not compile')" * (number in broken)
            (repository / "backend.py").write_text(BACKEND.format(name=good.name) + fault)
            (repository / "files/raiden_perf/revision.txt").write_text(f"{repository} {number}")
            git("add", "--all")
            git("commit", "--quiet", "--message", f"Change {number}")
    return git("rev-list", "--reverse", "HEAD").split()


def run(env, command, flags, repository, commits):
    """Its JSON, and its seconds with the builds aside."""
    old, new = (f"git+file://{repository}@{commit}" for commit in (commits[0], commits[-1]))
    found, took_s = timed(env, command, flags[0], old, flags[1], new, "--json")
    with closing(sqlite3.connect(Path(env["RAIDEN_PERF_HOME"], "telemetry.db"))) as database:
        return found, took_s - database.execute(BUILDING_S, [found["run_id"]]).fetchone()[0]


def main(folder):
    wheels = wheel_at_speed(folder, 1), wheel_at_speed(folder, 0.9)
    env = site(folder / "bisect", [DMA_CASE], allow=[f"git+file://{folder}/histories/*"])
    right, wrong, searches_s, checks_s = 0, 0, [], []
    for seed in range(SEARCHES):
        culprit, *others = random.Random(seed).sample(range(1, COMMITS - 1), 4)
        # The first is in every search's way. Behind a broken parent, no culprit could be named.
        broken = [each for each in (31, *others) if each not in (culprit - 1, culprit)][:2]
        repository = folder / "histories" / str(seed)
        commits = history(repository, *wheels, culprit, broken)
        found, search_s = run(env, "bisect", ("--good", "--bad"), repository, commits)
        if seed % 3 == 0:
            checks_s.append(run(env, "compare", ("--against", "--build"), repository, commits)[1])
        named = [commits[culprit][:12] in each for each in found["culprits"]]
        right, wrong = right + any(named), wrong + (not all(named))
        searches_s.append(search_s)
        print(f"{seed}: {named}, in {search_s:.0f} s; a check {checks_s[-1]:.0f} s", flush=True)
    clean = folder / "histories" / "clean"
    found, _ = run(env, "bisect", ("--good", "--bad"), clean, history(clean, *wheels, None, [31]))
    ratio = median(searches_s) / median(checks_s)
    print(f"Right {right} and wrong {wrong} of {SEARCHES}; median {median(searches_s):.0f} s,")
    print(f"which is {ratio:.1f} times a check's. With no culprit: {found['summary']}")
    is_right = right >= 0.9 * SEARCHES and not wrong and found["outcome"] == "not_reproduced"
    return is_right and ratio <= 6


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).absolute()) else 1)
