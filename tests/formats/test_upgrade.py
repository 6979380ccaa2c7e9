"""What the migrations make of release 0.1.0's attempts and rounds, on both databases."""

import gzip
from pathlib import Path

import sqlalchemy as sa

from raiden_perf.store import Store
from raiden_perf.store.operations import Assignment, Attempt, Experiment
from raiden_perf.store.results import read_results
from raiden_perf.store.schema import VERSION_TABLE, upgrade

ARMS = [("candidate", 0), ("baseline", 0), ("baseline", 1), ("candidate", 1)]


def copy_release_into(store, folder):
    path = folder / "old.db"
    path.write_bytes(
        gzip.decompress((Path(__file__).parent / "0.1.0/telemetry.db.gz").read_bytes())
    )
    upgrade(store, "0005")
    with Store(f"sqlite:///{path}") as old, old.read() as source, store.write() as target:
        tables = sa.MetaData()
        tables.reflect(source)
        for table in tables.sorted_tables:
            if table.name != VERSION_TABLE:
                target.execute(table.insert(), source.execute(table.select()).mappings().all())


def test_stored_rounds_get_their_experiments_and_arms(database_url, tmp_path):
    with Store(database_url) as store:
        copy_release_into(store, tmp_path)
        upgrade(store)
        with store.read() as connection:
            experiments = Experiment.read(connection)
            assert {each.purpose for each in experiments} == {"confirm", "compare"}
            for experiment in experiments:
                check_experiment(connection, experiment)


def check_experiment(connection, experiment):
    [assignment] = Assignment.read(connection, run_id=experiment.run_id)
    [choice] = assignment.builds
    assert (experiment.candidate, experiment.baseline) == (choice.build, choice.against)
    attempts = Attempt.read(connection, run_id=experiment.run_id, purpose=experiment.purpose)
    stored = [entry.batch for entry in read_results(connection, experiment.run_id)]
    trials = {batch.round: batch.trial for batch in stored if batch.kind != "nightly"}
    assert {trial.experiment_id for trial in trials.values()} == {experiment.id}
    arms = [trials[each.round][1:] for each in attempts]
    if experiment.purpose == "compare":
        assert arms[:4] == ARMS
    else:
        assert arms == [("candidate", each.round) for each in attempts]
    assert attempts[0].heartbeats["sender"].process in ("running", "exited")
