"""Machines that share only the database: its wheels, its secret and its workers' logs."""

import itertools
import json
import shutil
import zipfile

import pytest

from raiden_perf.builds import resolving, shared_wheels
from raiden_perf.builds.sources import parse_source
from raiden_perf.errors import ExitStatus, RunError
from raiden_perf.pipeline import logs
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.tokens import attempt_token
from raiden_perf.store import open_store
from tests.support.cli import cli
from tests.support.pipeline import (
    FLIP_A_BYTE,
    QUICK_CASE,
    Night,
    configure,
    query,
    running_first,
)
from tests.support.pools import site

ENGINE = """print('{"name": "read", "value": 2, "unit": "GB/s"}')"""


def wheel_in(folder, name="theirs"):
    path = folder / "wheels" / f"{name}-1-py3-none-any.whl"
    path.parent.mkdir(exist_ok=True)
    files = {
        f"{name}.py": ENGINE,
        f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{name}-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        f"{name}-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return path


@pytest.fixture
def move(tmp_path, monkeypatch, home):
    """Go on as another machine. The last one's state folder is gone."""
    homes = itertools.chain([home], (tmp_path / f"machine-{n}" for n in itertools.count()))
    pairs = itertools.pairwise(homes)

    def to_the_next():
        old, new = next(pairs)
        shutil.rmtree(old, ignore_errors=True)
        monkeypatch.setenv("RAIDEN_PERF_HOME", str(new))

    return to_the_next


@pytest.mark.full
def test_each_step_of_a_night_on_a_wheel_is_another_machines(
    postgres_url, tmp_path, monkeypatch, move
):
    class MovingNight(Night):
        def poke(self, step):
            move()
            return super().poke(step)

    good = {"benchmark": "command", "name": "good", "sender": ["{python}", "-m", "theirs"]}
    bad = {"benchmark": "command", "name": "bad", "sender": ["sh", "-c", "echo wedged; exit 9"]}
    wheel = wheel_in(tmp_path)
    with site("ssh", tmp_path) as hosts:
        extra = {"builds": {"allow": ["wheels"]}}
        configure(tmp_path, monkeypatch, [good, bad], extra=extra, attempts=1, **hosts.settings)
        night = MovingNight(build=str(wheel))
        wheel.unlink()
        assert night.finish().status == ExitStatus.FAILED
        assert hosts.leftovers() == []
    results = {each.result.case_name: each.result for each in night.results()}
    assert (results["good"].value, results["good"].uses_build) == (2e9, True)
    move()
    assert "wedged" in cli("logs", night.run_id, "--member", "sender").stdout


@pytest.mark.full
def test_a_wheel_is_kept_pruned_and_checked_in_the_database(
    postgres_url, tmp_path, monkeypatch, move
):
    monkeypatch.setattr(shared_wheels, "_PART_BYTES", 100)
    paths = [wheel_in(tmp_path, name) for name in ("old", "new")]
    old, new = (resolving.resolve(parse_source(str(path), tmp_path)) for path in paths)
    with open_store() as store:
        token = attempt_token(store, "attempt")
        for build in (old, new):
            resolving.remember(store, build)
        move()
        assert attempt_token(store, "attempt") == token
        resolving.prune_wheels(store, 1, set())
        assert [shared_wheels.is_kept(store, build) for build in (old, new)] == [False, True]
        with pytest.raises(RunError, match="neither in the database nor"):
            shared_wheels.on_this_machine(store, old)
        restored = tmp_path / shared_wheels.on_this_machine(store, new).source
        assert (restored.name, restored.read_bytes()) == (paths[1].name, paths[1].read_bytes())

        move()
        with store.write() as connection:
            connection.exec_driver_sql("DELETE FROM wheel_parts WHERE number = 1")
        for _ in range(2):
            with pytest.raises(RunError, match="is damaged"):
                shared_wheels.on_this_machine(store, new)


@pytest.mark.full
def test_only_an_attempt_that_went_wrong_keeps_its_logs(sqlite_store, tmp_path, monkeypatch, home):
    noisy = FLIP_A_BYTE + "import sys; print('a \\x1b[2J screen', file=sys.stderr)"
    configure(tmp_path, monkeypatch, [QUICK_CASE], env=running_first(tmp_path, noisy))
    night = Night()
    assert night.finish().status == ExitStatus.FAILED
    shutil.rmtree(home / "runs")
    kept = query("SELECT DISTINCT attempt, member FROM v_worker_logs ORDER BY member")
    assert kept == [("measure-0-try1", "receiver"), ("measure-0-try1", "sender")]

    assert "a \\x1b[2J screen" in cli("logs").stdout
    found = json.loads(cli("logs", night.run_id, "--member", "sender", "--json").stdout)
    assert {log["member"] for log in found} == {"sender"}
    for words, message in (["nope"], "no run 'nope'"), (["--member", "sendr"], "'sender'"):
        done = cli("logs", *words)
        assert (done.returncode, message in done.stderr) == (2, True)


def test_logs_are_bounded_and_keep_their_ends(sqlite_store, tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch)
    monkeypatch.setattr(logs, "KEPT_RUNS", 2)
    folder = tmp_path / "measure-0-try1" / "sender"
    (folder / "tpu_logs").mkdir(parents=True)
    for name in ("worker.log", *(f"tpu_logs/{n}" for n in range(5))):
        (folder / name).write_bytes(b"x" * logs.MAX_FILE_BYTES + b"\nthe \xff\0 end\n")
    runs = [Night().run_id for _ in range(3)]
    for run_id in runs:
        work = PoolRun.load(sqlite_store, run_id, "test")
        logs.store_logs(work, folder)
        logs.settle_logs(work, "measure-0-try1", went_wrong=True)
    assert logs.last_line(work, "measure-0-try1", "sender") == "the \ufffd\ufffd end"
    kept = query("SELECT run_id, sum(length(text)), min(omitted_bytes) FROM worker_logs GROUP BY 1")
    assert set(kept) == {(run_id, logs.MAX_MEMBER_BYTES, 12) for run_id in runs[1:]}
