"""`raiden-perf db`: renaming, retiring, deleting, pruning, backing up and moving."""

import gzip
import json
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from raiden_perf.analysis import judge_all
from raiden_perf.model.config import Config
from raiden_perf.model.limits import Limits
from raiden_perf.model.series import SeriesKey
from raiden_perf.operations.upkeep import Upkeep
from raiden_perf.status import deployment_status, run_status
from raiden_perf.store import Store, open_store, schema, verdicts
from raiden_perf.store.bisections import Bisection
from raiden_perf.store.results import read_results
from raiden_perf.store.runs import start_run
from raiden_perf.store.upkeep import copying, deleting
from tests.operations.histories import CASES, NIGHTS, POOLS, done, fill, in_order, readable
from tests.support.cli import cli
from tests.support.needs import CHECKOUT
from tests.support.nights import STEADY, Pool
from tests.support.telemetry import result, store_night, time_of

NAME = result().series_key("local").name


def ask(query):
    return [tuple(row.values()) for row in json.loads(done("sql", "--json", query))]


def logged():
    return json.loads(done("db", "log", "--json"))


def refused(*words):
    answer = cli("db", *words)
    assert (answer.returncode, answer.stderr.count("\n")) == (2, 1), answer
    return answer.stderr


def judge_afresh(store):
    with store.write() as connection:
        verdicts.forget_states(
            connection, [s.id for s in verdicts.series_in(connection, None, None)]
        )
    judge_all(store, Limits())


def change_at_random(store, seed):
    """Some upkeep in a seeded order. Nothing that can be read changes but the names."""
    generator = random.Random(seed)
    fill(store, seed)
    before = readable(store, "v_worker_logs")
    assert {row["state"] for row in before["v_alerts"]} >= {"open", "muted", "accepted"}
    pool, case = generator.choice(POOLS), generator.choice(CASES)
    age_days = (datetime.now(UTC) - time_of(generator.randrange(3, NIGHTS))).days
    actions = [
        (("rename", "pool", pool, f"{pool}2"), (pool, f"{pool}2")),
        (("rename", "case", case, "a/new [case]"), (case, "a/new [case]")),
        (("prune", "--older-than", f"{age_days}d"), ("", "")),
    ]
    generator.shuffle(actions)
    replacements = []
    for words, replacement in actions:
        done("db", *words, "--dry-run")
        assert in_order(readable(store, "v_worker_logs")) == in_order(before, *replacements)
        done("db", *words)
        replacements.append(replacement)
    expected = in_order(before, *replacements)
    assert in_order(readable(store, "v_worker_logs")) == expected
    assert [entry["action"] for entry in logged()] == [words[0] for words, _ in actions]
    return expected


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.full
def test_renaming_and_pruning_leave_every_view_and_decision_as_it_was(sqlite_store, seed):
    expected = change_at_random(sqlite_store, seed)
    judge_afresh(sqlite_store)
    assert in_order(readable(sqlite_store, "v_worker_logs")) == expected


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2, 4))
def test_so_does_moving_to_postgresql_and_a_backup_of_that(
    sqlite_store, postgres_server, monkeypatch, tmp_path, seed
):
    change_at_random(sqlite_store, seed)
    expected, url = in_order(readable(sqlite_store)), postgres_server.create_database()
    assert "s3cret" not in done("db", "move", url, "--dry-run") + done("db", "move", url)
    assert "has a history already" in refused("move", url)
    monkeypatch.setenv("RAIDEN_PERF_DB_URL", url)
    with open_store() as moved:
        assert in_order(readable(moved)) == expected
        judge_afresh(moved)
        assert in_order(readable(moved)) == expected
        done("db", "backup", tmp_path / "copy.db")
        # New rows get new ids, and every kind of upkeep works there too.
        store_night(moved, NIGHTS, [result()], pool="gamma")
        done("db", "rename", "pool", "gamma", "delta")
        done("db", "prune", "--older-than", "1d")
        assert [e["action"] for e in logged()[3:]] == ["move", "backup", "rename", "prune"]
    monkeypatch.setenv("RAIDEN_PERF_DB_URL", f"sqlite:///{tmp_path}/copy.db")
    with open_store() as restored:
        assert in_order(readable(restored)) == expected


@pytest.mark.full
def test_a_database_of_the_first_release_is_copied_as_it_is(postgres_url, tmp_path):
    old = tmp_path / "old.db"
    old.write_bytes(
        gzip.decompress((CHECKOUT / "tests/formats/0.1.0/telemetry.db.gz").read_bytes())
    )
    with Store(f"sqlite:///{old}") as source, source.read() as connection, Store() as target:
        copying.copy_database(connection, target)
    done("db", "backup", tmp_path / "copy.db")

    def counts(path):
        with closing(sqlite3.connect(path)) as file:
            tables = file.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            found = {t: file.execute(f"SELECT COUNT(*) FROM {t}").fetchone() for (t,) in tables}
            return found, file.execute(f"SELECT * FROM {schema.VERSION_TABLE}").fetchall()

    assert counts(tmp_path / "copy.db") == counts(old)


def test_a_copy_that_differs_is_not_kept(sqlite_store, tmp_path):
    store_night(sqlite_store, 0, [result()])
    url = f"sqlite:///{tmp_path}/new.db"
    with open_store(url) as target:
        with target.write() as connection:
            connection.exec_driver_sql(
                "CREATE TRIGGER spoil AFTER INSERT ON measurements "
                "BEGIN UPDATE measurements SET value = 1; END"
            )
        assert "the table measurements differs" in cli("db", "move", url).stderr
        with target.read() as connection:
            assert copying.count_rows(connection) == {}
    assert logged() == []


def test_a_backup_is_one_private_file_and_overwrites_nothing(sqlite_store, tmp_path, monkeypatch):
    store_night(sqlite_store, 0, [result()])
    (folder := tmp_path / "backups").mkdir()
    done("db", "backup", folder / "copy.db")
    assert [(p.name, p.stat().st_mode & 0o777) for p in folder.iterdir()] == [("copy.db", 0o600)]
    assert "exists already" in refused("backup", folder / "copy.db")
    assert "cannot write" in cli("db", "backup", folder / "absent" / "copy.db").stderr
    monkeypatch.setenv("RAIDEN_PERF_DB_URL", f"sqlite:///{folder}/copy.db")
    assert ask("SELECT series FROM v_latest") == [(NAME,)]


def test_a_renamed_series_goes_on_and_its_past_nights_stay_whole(sqlite_store):
    store = sqlite_store
    pool = Pool(store)
    run_id = pool.measure(*STEADY[:8])
    new = {"metric": "h2d_bandwidth", "hardware": "cpu b/c"}
    done("db", "rename", "series", NAME, result(**new).series_key("local").name)
    with store.read() as connection:
        assert run_status(connection, run_id).state == "ok"
    pool.night([result(value=100, **new)])
    assert ask("SELECT nights_used, verdict FROM v_latest") == [(8, "ok")]


def test_nights_under_the_new_name_are_merged_only_when_asked(store):
    Pool(store).measure(*STEADY[:8])
    store_night(store, 8, [result(value=100)], pool="v6e")
    assert "--merge" in refused("rename", "pool", "local", "v6e")
    assert "still has the pool 'local'" in done("db", "rename", "pool", "local", "v6e", "--merge")
    assert ask("SELECT pool, nights_used, verdict FROM v_latest") == [("v6e", 8, "ok")]
    assert ask("SELECT SUM(gaps) FROM v_runs") == [(0,)]
    store_night(store, 9, [result(), result(case_name="b")], pool="v6e")
    store_night(store, 10, [result(case_name="c", unit="s")], pool="v6e")
    assert "measured both" in refused("rename", "case", "b", result().case_name, "--merge")
    assert "unit" in refused("rename", "case", "c", "b", "--merge")


def test_a_bisections_steps_follow_a_rename(sqlite_store):
    fill(sqlite_store, 0)
    done("db", "rename", "case", CASES[0], "new")
    with sqlite_store.read() as connection:
        [[step]] = [each.steps for each in Bisection.read(connection)]
    name = result(case_name="new").series_key(POOLS[0]).name
    assert (step["question"]["series"], list(step["answer"]["compared"])) == ([name], [name])


def test_any_key_can_be_read_from_its_name():
    generator = random.Random(0)
    for _ in range(200):
        parts = {
            field: "".join(
                generator.choices("a/-% é:+", k=generator.randrange(field == "metric", 4))
            )
            for field in ("case_name", "metric", "engine", "role", "pool", "link")
        }
        key = SeriesKey(benchmark="b", **parts)
        assert SeriesKey.from_name(key.name) == key


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("rename", "pool", "locl", "x"), "did you mean 'local'"),
        (("rename", "pool", "local", "*"), "cannot be renamed"),
        (("rename", "pool", "local", "a\n"), "printable"),
        (("rename", "case", result().case_name, ""), "printable"),
        (("rename", "series", NAME, "short"), "BENCHMARK/CASE/METRIC"),
        (("rename", "series", NAME, NAME.replace("local", "x")), "stays in its pool"),
        (("retire", "dma/*"), "--reason"),
        (("retire", "h2h/*", "--reason", "r"), "no series matches"),
        (("delete-import", "7", "--reason", "r"), "no import 7"),
        (("delete-import", "--series", "*", "--reason", "r"), "no such imported value"),
        (("delete-import", "--reason", "r"), "give an import's number"),
        (("prune", "--older-than", "90"), "hours, days or weeks"),
        (("move", "mysql://u:s3cret@h/d"), "the URL must be"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(sqlite_store, words, cause):
    store_night(sqlite_store, 0, [result()])
    assert cause in refused(*words)
    assert (logged(), ask("SELECT series FROM v_latest")) == ([], [(NAME,)])


def test_nothing_is_renamed_or_moved_under_a_running_night(sqlite_store, tmp_path):
    store_night(sqlite_store, 0, [result()])
    with sqlite_store.write() as connection:
        start_run(connection, "tonight", "nightly")
    assert "tonight has not finished" in refused("rename", "pool", "local", "x")
    assert "tonight has not finished" in refused("move", f"sqlite:///{tmp_path}/new.db")


def test_a_retired_series_is_not_missed_until_it_is_measured_again(store):
    pool, other = Pool(store), result(case_name="other", value=5)
    for value in (*STEADY[:8], 70, 70, 70):
        pool.night([result(value=value), other])
    run_id = pool.night([other])

    def state():
        with store.read() as connection:
            return run_status(connection, run_id).state

    assert "alerts: 1" in done("db", "retire", NAME, "--dry-run")
    assert state() == "regressed"
    done("db", "retire", NAME, "--reason", "the case is gone")
    judge_afresh(store)
    assert (state(), pool.alerts()) == ("ok", [("retired",)])
    assert ask("SELECT state FROM v_incidents") == [("retired",)]
    assert ask("SELECT case_name FROM v_latest") == [("other",)]
    assert ask(f"SELECT COUNT(*) FROM v_trend WHERE series = '{NAME}'") == [(11,)]
    done("db", "retire", NAME, "--undo", "--reason", "it is not")
    assert pool.alerts() == [("open",)]
    done("db", "retire", NAME, "--reason", "it is")
    pool.night([result(value=70), other])
    assert pool.alerts("alert_id, state") == [(1, "open")]
    assert [entry["reason"] for entry in logged()] == ["the case is gone", "it is not", "it is"]


def history(path, name, values, first=0):
    days = (f"{time_of(first) + timedelta(days=n):%Y-%m-%d}" for n in range(len(values)))
    rows = (f"{day},{name},{value},GB/s\n" for day, value in zip(days, values, strict=True))
    path.write_text("date,name,value,unit\n" + "".join(rows))
    return path


def test_deleting_an_import_leaves_another_with_the_same_dates(store, tmp_path):
    values = (*STEADY[:8], 70, 70, 70)
    kept, wrong = (history(tmp_path / f"{name}.csv", name, values) for name in ("kept", "wrong"))
    done("import", kept)
    judge_all(store, Limits())
    done("alerts", "mute", 1, "--for", "1w", "--reason", "known")
    before = in_order(readable(store, "v_status"))
    done("import", wrong, kept)
    judge_all(store, Limits())
    done("alerts", "accept", 2, "--reason", "fine")
    assert [e["file"] for e in json.loads(done("db", "imports", "--json"))] == [
        str(kept),
        str(wrong),
    ]
    counts = "decisions: 1, alerts: 1, measurements: 11, series: 1, runs: 0"
    assert counts in done("db", "delete-import", 2, "--dry-run")
    assert ask("SELECT COUNT(value) FROM v_trend") == [(22,)]
    assert counts in done("db", "delete-import", 2, "--reason", "another machine's")
    after = in_order(readable(store, "v_status"))
    assert "its import was deleted" in str(after["decisions"].pop())
    assert after == before
    assert "runs: 11" in done("db", "delete-import", "--series", "*", "--reason", "all")
    assert ask("SELECT COUNT(*) FROM v_runs") == [(0,)]


def test_an_alert_that_the_other_values_bear_out_keeps_its_decisions(sqlite_store, tmp_path):
    done("import", history(tmp_path / "a.csv", "x", STEADY[:8]))
    done("import", history(tmp_path / "b.csv", "x", [70], first=8))
    done("import", history(tmp_path / "c.csv", "x", [70] * 4, first=9))
    judge_all(sqlite_store, Limits())
    done("alerts", "mute", 1, "--for", "1w", "--reason", "known")
    done("db", "delete-import", 2, "--reason", "r")
    alerts = ask("SELECT alert_id, state, first_bad_at FROM v_alerts")
    assert alerts == [(1, "muted", "2025-01-10T00:00:00+00:00")]
    done("db", "delete-import", 3, "--reason", "r")
    assert ask("SELECT verdict FROM v_latest") == [("ok",)]
    assert ask("SELECT * FROM v_alerts") == []


def test_an_interrupted_deletion_changes_nothing(store, tmp_path, monkeypatch):
    done("import", history(tmp_path / "a.csv", "x", (*STEADY[:8], 70, 70, 70)))
    judge_all(store, Limits())
    before = in_order(readable(store, "v_status"))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(deleting, "delete_measurements", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Upkeep(store, Config()).delete_import(1, (), None)
    assert in_order(readable(store, "v_status")) == before
    assert logged() == []


def test_an_acceptance_that_goes_with_its_import_closes_no_older_alert(sqlite_store, tmp_path):
    done("import", history(tmp_path / "a.csv", "x", (*STEADY[:8], *[70] * 8)))
    done("import", history(tmp_path / "b.csv", "x", [20] * 3, first=16))
    judge_all(sqlite_store, Limits())
    done("alerts", "accept", 2, "--reason", "fine")
    assert ask("SELECT state FROM v_alerts") == [("accepted",)] * 2
    done("db", "delete-import", 2, "--reason", "r")
    assert ask("SELECT alert_id, state FROM v_alerts") == [(1, "open")]


def test_a_series_that_stopped_coming_is_told_with_its_age(sqlite_store, tmp_path):
    done("import", history(tmp_path / "a.csv", "old", (*STEADY[:8], 70, 70, 70)))
    done("import", history(tmp_path / "b.csv", "new", STEADY[:8], first=200))
    judge_all(sqlite_store, Limits())
    with sqlite_store.read() as connection:
        [absent] = deployment_status(connection, Config(), any_age=True).of("absent")
    assert "no value since 2025-01-11 00:00 UTC, 197 days before its newest" in absent.message
    done("db", "retire", *absent.series, "--reason", "as the message says")
    assert "The imported history is fine" in done("check", "--any-age")


@pytest.mark.parametrize(("pattern", "state"), [("*", "watched"), ("*/x/*", "ok")])
def test_imports_are_fine_only_if_some_could_alert(sqlite_store, tmp_path, pattern, state):
    done("import", *(history(tmp_path / f"{name}.csv", name, STEADY[:8]) for name in "xy"))
    judge_all(sqlite_store, Limits(series=[{"pattern": pattern, "alerts": False}]))
    with sqlite_store.read() as connection:
        assert deployment_status(connection, Config(), any_age=True).state == state


def test_a_file_with_a_former_name_adds_to_the_renamed_series(sqlite_store, tmp_path):
    done("import", history(tmp_path / "a.csv", "old", STEADY[:3]))
    done("db", "rename", "case", "old", "new")
    done("db", "rename", "pool", "", "rig")
    said = done("import", history(tmp_path / "a.csv", "old", STEADY[:4]))
    assert "added 1 (0 new series), 3 already stored; 1 series renamed since" in said
    assert ask("SELECT pool, case_name, COUNT(*) FROM v_trend GROUP BY 1, 2") == [("rig", "new", 4)]


def test_pruning_frees_the_disk_and_keeps_recent_samples_and_an_alerts_evidence(sqlite_store):
    pool = Pool(sqlite_store)
    for value in (*STEADY[:8], 70, 70, 70):
        pool.night([result(value=value, samples_ns=tuple(range(10**9, 10**9 + 5000)))])
    sqlite_store.compact()
    size_bytes = sqlite_store.path.stat().st_size
    age_days = (datetime.now(UTC) - time_of(9) - timedelta(hours=1)).days
    assert "sample sets: 8," in done("db", "prune", "--older-than", f"{age_days}d")
    with sqlite_store.read() as connection:
        nights = [read_results(connection, f"night-{night}")[0].result for night in range(11)]
        assert connection.scalar(sa.text("SELECT COUNT(*) FROM verdicts")) == 11
    assert [night for night, each in enumerate(nights) if each.samples_ns] == [7, 8, 10]
    assert sqlite_store.path.stat().st_size < size_bytes - 400_000


def test_pruning_deletes_old_logs_only(sqlite_store, home):
    fill(sqlite_store, 0)
    for name in ("night-1", "night-9", "unknown"):
        (home / "runs" / name).mkdir(parents=True)
        (home / "runs" / name / "airflow.log").write_text("12345")
    age_days = (datetime.now(UTC) - time_of(5)).days
    tried = done("db", "prune", "--older-than", f"{age_days}d", "--dry-run")
    assert "folders: 1, bytes in folders: 5" in tried
    assert (home / "runs" / "night-1").exists()
    assert "logs: 1," in done("db", "prune", "--older-than", f"{age_days}d")
    assert sorted(path.name for path in (home / "runs").iterdir()) == ["night-9", "unknown"]
    assert ask("SELECT run_id FROM v_worker_logs") == [(f"night-{NIGHTS - 1}",)]
