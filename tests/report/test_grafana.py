"""Grafana itself does not run here: its role is made, and its SQL run, on a real PostgreSQL."""

import json
import os
import subprocess

import pytest
import sqlalchemy as sa
import yaml

from raiden_perf.model.config import LoadedConfig
from raiden_perf.pipeline.publishing import publish
from raiden_perf.store import open_store
from raiden_perf.store.tables.operations import comparisons
from tests.report.histories import CASES, HOSTILE, Nights, failing, measure
from tests.support.needs import CHECKOUT

FOLDER = CHECKOUT / "docker" / "grafana"
DASHBOARD = json.loads((FOLDER / "provisioning/dashboards/raiden-perf.json").read_text())
SOURCES = yaml.safe_load((FOLDER / "provisioning/datasources/raiden-perf.yaml").read_text())
PASSWORD = "it's a $ecret"


def test_everything_reads_the_provisioned_source():
    readers = [*DASHBOARD["panels"], *DASHBOARD["templating"]["list"]]
    assert {each["datasource"]["uid"] for each in readers} == {SOURCES["datasources"][0]["uid"]}


def test_the_source_leaves_a_teams_own_default_alone():
    assert [source["isDefault"] for source in SOURCES["datasources"]] == [False]


@pytest.mark.full
def test_last_night_is_fine_only_while_every_pool_is_fresh_whole_and_judged(postgres_url):
    def outcome():
        publish(store, LoadedConfig())
        with store.read() as connection:
            return connection.scalar(sa.text(DASHBOARD["panels"][0]["targets"][0]["rawSql"]))

    with open_store() as store:
        assert outcome() == "no_baseline"
        nights = Nights(store, 10)
        nights.add_many(7)
        assert outcome() == "stale"
        nights.add_many(3)
        assert outcome() == "ok"
        nights.add(pool="v6e")
        assert outcome() == "no_baseline"
        nights.add(failing(measure(), "no capacity"), pool="v6e")
        nights.add()
        assert outcome() == "failed"


@pytest.fixture
def grafana(postgres_url):
    """A connection as Grafana's role to a database with a regression in it."""
    import psycopg

    cases = (*CASES, CASES[0].model_copy(update={"framework": "torch"}))
    with open_store() as store:
        nights = Nights(store, 12)
        for night in range(12):
            results = measure(cases, night=night, wire=1 if night < 8 else 0.8)
            nights.add(
                [
                    each.model_copy(update={"case_name": each.case_name + HOSTILE})
                    for each in results
                ]
            )
        arms = {"run_id": "night-11", "pool": "local", "build": "b2", "against_build": "b1"}
        with store.write() as connection:
            connection.execute(
                comparisons.insert(), {**arms, "series_id": 1, "rounds": 6, "outcome": "same"}
            )
        publish(store, LoadedConfig())
    psql = ["psql", postgres_url, "--quiet", "--file", FOLDER / "role.sql"]
    for password in ("an earlier one", PASSWORD):
        subprocess.run(psql, env=os.environ | {"GRAFANA_DB_PASSWORD": password}, check=True)
    url = sa.make_url(postgres_url)
    login = {"user": SOURCES["datasources"][0]["user"], "password": PASSWORD}
    with psycopg.connect(
        host=url.host, port=url.port, dbname=url.database, autocommit=True, **login
    ) as connection:
        yield connection


@pytest.mark.full
def test_every_panel_has_rows_for_a_role_that_can_only_read_the_views(grafana):
    import psycopg

    _, chosen = grafana.execute(DASHBOARD["templating"]["list"][0]["query"]).fetchone()
    rows = {}
    for panel in DASHBOARD["panels"]:
        sql = panel["targets"][0]["rawSql"].replace("${series:sqlstring}", f"'{chosen}'")
        for column in ("measured_at", "changed_at", "started_at"):
            sql = sql.replace(
                f"$__timeFilter({column})", f"{column} BETWEEN '2020-01-01Z' AND now()"
            )
        rows[panel["title"]] = grafana.execute(sql).fetchall()
    assert [title for title, found in rows.items() if not found] == []
    assert (rows["Last night"], rows["Open alerts"]) == ([("regressed",)], [(4,)])
    trend = [
        figure for _, line, figure in rows["Trend of the chosen series"] if line == "Night (B/s)"
    ]
    assert trend == pytest.approx([3.6e9] * 8 + [2.88e9] * 4, rel=0.02)

    grafana.execute("SET default_transaction_read_only = off")
    for statement in ("SELECT * FROM leases", "DELETE FROM alerts", "CREATE TABLE mine (n int)"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            grafana.execute(statement)
