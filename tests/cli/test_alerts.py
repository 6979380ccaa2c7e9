import json
import shlex
from datetime import UTC, datetime

import pytest

from raiden_perf.builds.resolving import remember
from raiden_perf.model.builds import Build
from raiden_perf.model.limits import Limits
from raiden_perf.model.suites import load_suite
from raiden_perf.store.alerts import save_alert
from raiden_perf.store.runs import finish_run
from tests.support.cli import cli
from tests.support.nights import STEADY, Pool
from tests.support.telemetry import result


@pytest.fixture
def pool(store):
    """Alert 1 is open since the night of run `night-10`."""
    pool = Pool(store)
    before = {"versions": {"jax": "0.6"}, "load": {"average_1m": 0.1, "available_bytes": 5}}
    after = {"versions": {"jax": "0.7"}, "load": {"average_1m": 0.3, "available_bytes": 6}}
    pool.measure(*STEADY[:10], build="good", environment=before)
    pool.measure(70, 70, 70, build="bad", environment=after)
    return pool


def triage(*words):
    done = cli("alerts", *words, "--reason", "we know")
    assert done.returncode == 0, done.stderr


def test_check_fails_while_an_alert_is_open_and_names_it(pool):
    done = cli("check")
    assert done.returncode == 1
    assert "Regressed: 30.0% below the median of 10 nights, since a confirmed step" in done.stdout
    assert json.loads(cli("check", "--json").stdout)["alerts"][0]["first_bad_build"] == "bad"


def test_check_says_why_a_regression_passes(pool):
    triage("mute", 1, "--for", "1d")
    done = cli("check", "--any-age")
    assert (done.returncode, "Every open alert is muted" in done.stdout) == (0, True)


def test_check_does_not_pass_a_last_night_with_gaps(sqlite_store):
    assert "Nothing is stored" in cli("check").stdout
    Pool(sqlite_store).night([result(status="failed", reason="the sender died")])
    done = cli("check")
    assert (done.returncode, "the sender died" in done.stdout) == (3, True)


def test_check_does_not_pass_a_last_night_that_failed_with_no_gap(sqlite_store):
    run_id = Pool(sqlite_store).measure(100)
    assert cli("check", "--any-age").returncode == 0
    with sqlite_store.write() as connection:
        finish_run(connection, run_id, 3, "the lease is not released")
    done = cli("check")
    assert (done.returncode, "local: the lease is not released" in done.stdout) == (3, True)
    assert "is not released" in json.loads(cli("check", "--json").stdout)["failure"]


def test_check_judges_an_imported_history(tmp_path):
    path = tmp_path / "history.csv"
    rows = [f"2025-01-{day + 1:02},{value}" for day, value in enumerate([*STEADY, 80, 80, 80])]
    path.write_text("\n".join(["date,rate (GB/s)", *rows]))
    assert cli("import", path).returncode == 0
    assert cli("check").returncode == 1
    details = json.loads(cli("alerts", "show", 1, "--json").stdout)
    assert (details["first_bad_at"][:10], details["hop"], details["command"]) == (
        "2025-01-21",
        None,
        "",
    )


def test_an_alert_shows_its_builds_what_else_changed_and_how_to_reproduce_it(pool):
    shown = cli("alerts", "show", 1).stdout
    assert "run night-9, build good" in shown
    assert "run night-10, build bad" in shown
    assert "versions.jax: 0.6 -> 0.7" in shown
    assert "load" not in shown
    assert (
        "raiden-perf compare --build bad --against good --pool local --suite smoke "
        "--filter dma/bf16-16x128x8x2x128-L64/jax/"
    ) in shown


def test_an_accepted_level_is_the_new_baseline_until_that_is_undone(pool):
    triage("accept", 1)
    assert (cli("check", "--any-age").returncode, pool.verdicts()[-1]) == (0, "ok")
    pool.measure(70, 70, 70, 50)
    assert pool.verdicts()[-4:] == ["ok", "ok", "ok", "suspect"]
    assert pool.alerts() == [("accepted",)]
    triage("undo", 1)
    assert (pool.alerts(), set(pool.verdicts()[12:])) == ([("open",)], {"regressed"})


def test_a_mute_ends_by_itself_and_does_not_hide_a_further_regression(pool):
    triage("mute", 1, "--incident", "--for", "7d")
    assert (cli("check", "--any-age").returncode, pool.alerts()) == (0, [("muted",)])
    pool.measure(70, 70, 70, 70, 50, 50, 50)
    assert (cli("check").returncode, pool.alerts()) == (1, [("muted",), ("open",)])
    with pool.store.write() as connection:
        save_alert(connection, 1, {"muted_until": datetime(2025, 1, 1, tzinfo=UTC)})
    assert pool.alerts() == [("open",), ("open",)]
    assert [each["state"] for each in json.loads(cli("alerts", "--json").stdout)] == ["open"] * 2


def test_undoing_a_mute_brings_the_alert_back(pool):
    triage("mute", 1, "--for", "12h")
    triage("undo", 1)
    assert pool.alerts() == [("open",)]


def test_an_excluded_run_counts_for_nothing_until_that_is_undone(pool):
    triage("exclude", "night-11")
    assert (pool.alerts(), len(pool.verdicts())) == ([("withdrawn",)], 12)
    assert "No alert is open" in cli("alerts").stdout
    assert "withdrawn" in cli("alerts", "list", "--all").stdout
    triage("undo", 1)
    assert (pool.alerts("alert_id, incident_id, state"), len(pool.verdicts())) == (
        [(1, 1, "open")],
        13,
    )
    [decision] = json.loads(cli("alerts", "log", "--json").stdout)
    assert (decision["run_id"], decision["undo_reason"]) == ("night-11", "we know")


def test_a_reason_cannot_drive_the_terminal(pool):
    cli("alerts", "mute", 1, "--for", "1d", "--reason", "a\x1b[2Jb")
    for words in (["log"], ["show", 1]):
        assert r"a\x1b[2Jb" in cli("alerts", *words).stdout


def test_bad_triage_is_one_line_and_records_nothing(pool):
    for words, message in [
        (["accept", 9, "--reason", "x"], "there is no alert 9"),
        (["accept", 2**70, "--incident", "--reason", "x"], "there is no incident"),
        (["accept", 1, "--reason", " "], "--reason is empty"),
        (["accept", 1], "--reason"),
        (["mute", 1, "--for", "forever", "--reason", "x"], "as 12h, 7d or 2w"),
        (["exclude", "night-99", "--reason", "x"], "there is no run 'night-99'"),
        (["undo", 1, "--reason", "x"], "there is no decision 1"),
    ]:
        done = cli("alerts", *words)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert message in done.stderr
    assert pool.rows("SELECT * FROM triage") == []


@pytest.mark.parametrize("benchmark", ["dma", "h2h", "d2d_read"])
def test_the_command_that_reproduces_an_alert_selects_its_case(sqlite_store, benchmark):
    case = next(each for each in load_suite("smoke").cases(["jax"]) if each.benchmark == benchmark)
    pool = Pool(sqlite_store, Limits(floor=100))
    pool.night([result(**case.slots()[-1].model_dump(), value=1)])
    command = json.loads(cli("alerts", "show", 1, "--json").stdout)["command"]
    done = cli(*shlex.split(command)[1:], "--dry-run", "--json")
    assert (done.returncode, case.name in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(("uses_build", "runs_wheel"), [(True, True), (False, False)])
def test_the_command_that_reproduces_an_alert_runs_the_pools_build(store, uses_build, runs_wheel):
    remember(store, Build(id="nixl-1.5", kind="wheel", source="nixl-1.5-py3-none-any.whl"))
    pool = Pool(store, Limits(floor=100))
    for value in (200, 1):
        pool.night([result(value=value, uses_build=uses_build)], build="nixl-1.5")
    command = json.loads(cli("alerts", "show", 1, "--json").stdout)["command"]
    on_the_pool = "raiden-perf compare --build nixl-1.5 --against nixl-1.5 --pool local "
    assert command.startswith(on_the_pool if runs_wheel else "raiden-perf bench dma ")
