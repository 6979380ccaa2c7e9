"""Deleting the wheels that no run will ask for again."""

from raiden_perf.analysis import last_good_build
from raiden_perf.builds import resolving
from raiden_perf.model.builds import DEFAULT_KEY
from raiden_perf.model.config import LoadedConfig
from raiden_perf.store import Store
from raiden_perf.store.operations import Assignment, Experiment
from raiden_perf.store.runs import unfinished_runs


def prune_builds(store: Store, config: LoadedConfig) -> None:
    """Keep the last good one of each of a pool's builds, and all that a run is using."""
    needed = {
        last_good_build(store, name, key, pool.builds) or ""
        for name, pool in config.pools.items()
        for key in (DEFAULT_KEY, *pool.builds)
    }
    with store.read() as connection:
        for run in unfinished_runs(connection):
            choices = [
                c for each in Assignment.read(connection, run_id=run.id) for c in each.builds
            ]
            builds = [build for choice in choices for build in (choice.build, choice.against)]
            builds += [each.baseline for each in Experiment.read(connection, run_id=run.id)]
            needed |= {build.id for build in builds if build}
    resolving.prune_wheels(store, config.builds.keep, needed)
