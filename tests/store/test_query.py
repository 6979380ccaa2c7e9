import json
import signal

import pytest

from raiden_perf.store import Store
from raiden_perf.store.schema import revisions, upgrade
from tests.support.cli import cli
from tests.support.telemetry import result, store_night


def ask(query):
    answer = cli("sql", "--json", "--", query)
    assert answer.returncode == 0, answer.stderr
    return json.loads(answer.stdout)


def test_json_rows_are_the_same_on_every_database(store):
    store_night(store, 0, [result(case_name="100% :name")])
    (row,) = ask(
        "-- tonight\nSELECT value, verified, measured_at, 1.5 AS exact, NULL AS absent "
        "FROM v_measurements WHERE case_name LIKE '%:name' AND measured_at > '2025-01-01 01:59';"
    )
    assert json.dumps(row) == (
        '{"value": 10000000000.0, "verified": true, "measured_at": "2025-01-01T02:00:00+00:00", '
        '"exact": 1.5, "absent": null}'
    )
    assert ask("SELECT MAX(measured_at) AS t FROM v_measurements") == [{"t": row["measured_at"]}]
    assert ask("SELECT * FROM v_alerts") == []


def test_a_table_keeps_names_whole_and_away_from_the_terminal(sqlite_store):
    store_night(sqlite_store, 0, [result(case_name="[red]\x1b[2J" + "x" * 200)])
    lines = cli("sql", "SELECT case_name, value FROM v_measurements").stdout.splitlines()
    assert lines[2] == "[red]\\x1b[2J" + "x" * 200 + "  1e+10"


def test_samples_can_be_unpacked(store):
    store_night(store, 0, [result(samples_ns=(5, 7))])
    unpack = "json_each" if store.path else "json_array_elements"
    query = f"SELECT s.value FROM measurement_details, {unpack}(samples_ns) s"
    assert ask(query) == [{"value": 5}, {"value": 7}]


def test_sql_cannot_write(store, tmp_path):
    store_night(store, 0, [result()])
    before = ask("SELECT * FROM planned_slots")
    for statement in (
        "DELETE FROM planned_slots",
        "DROP VIEW v_measurements",
        "SELECT 1; DELETE FROM planned_slots",
        "SELECT 1; COMMIT; DELETE FROM planned_slots",
        "WITH x AS (SELECT 1) DELETE FROM planned_slots",
        "WITH x AS (DELETE FROM planned_slots RETURNING 1) SELECT * FROM x",
        "EXPLAIN ANALYZE DELETE FROM planned_slots",
        "SELECT * INTO copied FROM runs",
        "SELECT nextval('series_id_seq')",
        "SELECT pg_reload_conf()",
        "PRAGMA user_version = 7",
        f"ATTACH '{tmp_path}/other' AS other",
        f"/* SELECT */ VACUUM INTO '{tmp_path}/other'",
        f"COPY runs TO '{tmp_path}/other'",
        "",
    ):
        answer = cli("sql", statement)
        assert (answer.returncode, answer.stderr.count("\n")) == (2, 1), statement
    assert ask("SELECT * FROM planned_slots") == before
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["SELECT * FROM v_nothing"], "v_nothing"),
        (["SELECT 1", "--timeout-s=nan"], "--timeout-s"),
        (["SELECT 1 AS a, 2 AS a", "--json"], "two columns are named 'a'"),
        (
            [
                "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n",
                "--timeout-s=0.05",
            ],
            "more than 0.05 s",
        ),
    ],
)
def test_a_bad_query_is_one_line(store, words, cause):
    answer = cli("sql", *words)
    assert (answer.returncode, answer.stderr.count("\n")) == (2, 1)
    assert cause in answer.stderr


def test_db_upgrade_says_what_it_did(database_url):
    with Store(database_url) as store:
        upgrade(store, "0001")
    output = cli("db", "upgrade").stdout
    assert f"from schema 0001 to {revisions()[-1]}" in output
    assert (".backup" in output) == (store.path is not None)
    assert "is up to date" in cli("db", "upgrade").stdout
    assert ask("SELECT * FROM v_latest") == []


def test_streamed_json_is_spelled_as_a_whole_list_would_be(store):
    text = cli("sql", "--json", "SELECT 1 AS a, 'x\ny' AS b UNION ALL SELECT 2, NULL").stdout
    assert text == json.dumps([{"a": 1, "b": "x\ny"}, {"a": 2, "b": None}], indent=2) + "\n"


def test_a_result_without_rows_has_its_headings(store):
    assert cli("sql", "SELECT run_id, cause FROM v_runs").stdout.split()[:2] == ["run_id", "cause"]


def test_a_result_past_the_limit_cannot_pass_for_a_whole_one(store):
    query = "VALUES (1), (2), (3)"
    assert len(json.loads(cli("sql", "--json", query, "--max-rows=3").stdout)) == 3
    done = cli("sql", "--json", query, "--max-rows=2")
    assert (done.returncode, "more than 2 rows" in done.stderr) == (2, True)
    with pytest.raises(json.JSONDecodeError):
        json.loads(done.stdout)


def test_ctrl_c_is_not_taken_for_a_slow_query(sqlite_store):
    query = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"

    def interrupt_the_query(_, frame):
        if frame.f_code.co_qualname == "_ask_sqlite.<locals>.<lambda>":
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, interrupt_the_query)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        done = cli("sql", query)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert (done.returncode, done.stderr.strip()) == (130, "")


def test_csv_is_the_same_on_every_database_and_runs_no_formula(store):
    store_night(store, 0, [result(case_name='=1,"a"\nb', value=-1234567.890625)])
    query = (
        'SELECT case_name AS "@name", value, verified, measured_at, NULL AS no FROM v_measurements'
    )
    assert cli("sql", "--csv", query).stdout == (
        "'@name,value,verified,measured_at,no\r\n"
        '"\'=1,""a""\nb",-1234567.890625,true,2025-01-01T02:00:00+00:00,\r\n'
    )
    assert cli("sql", "--csv", "SELECT pool FROM v_alerts").stdout == "pool\r\n"
    assert cli("sql", "--csv", "--json", "SELECT 1").returncode == 2


def test_an_export_can_be_of_some_series(sqlite_store):
    results = [result(case_name=name) for name in ("a[1]", "a1", "b")]
    store_night(sqlite_store, 0, results)

    def exported(*patterns):
        answer = cli("export", "--format", "jsonl", *(f"--series={each}" for each in patterns))
        return [json.loads(line)["case_name"] for line in answer.stdout.splitlines()]

    assert exported(results[0].series_key("local").name, "dma/b/*") == ["a[1]", "b"]
    assert "no series matches 'c*'" in cli("export", "--series", "c*").stderr
