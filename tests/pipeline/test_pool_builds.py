"""A pool whose engines and frameworks have builds of their own."""

import json
from pathlib import Path

import pytest

from raiden_perf.analysis import judge_run
from raiden_perf.builds import resolving
from raiden_perf.errors import UsageError
from raiden_perf.model.config import load_config
from raiden_perf.model.requests import BuildCheckRequest, NightlyRequest
from raiden_perf.pipeline.planning import Planner
from raiden_perf.pipeline.pruning import prune_builds
from tests.pipeline.test_builds import wheel
from tests.support.cli import cli
from tests.support.pipeline import OTHER_QUICK_CASE, QUICK_CASE, Night, configure, query
from tests.support.probe import wheel_build
from tests.support.telemetry import result, store_night

READ = OTHER_QUICK_CASE | {"framework": ["numpy", "jax"]}
CASES = [QUICK_CASE, READ, READ | {"framework": "jax", "engine": "tpu_sync"}]
H2H, NUMPY, JAX, SYNC = (
    (None, "native"),
    ("numpy", "native"),
    ("jax", "native"),
    ("jax", "tpu_sync"),
)


def package(folder, name, version):
    made = wheel(folder / name, version, name + version)
    return str(made.rename(made.with_name(made.name.replace("tpu_sync", name))))


@pytest.fixture
def plan(tmp_path, monkeypatch, sqlite_store):
    """Gives the package and version of each case's builds, by its framework and engine."""
    own = {"jax": package(tmp_path, "jax", "1"), "tpu_sync": package(tmp_path, "tpu_sync", "1")}
    extra = {"builds": {"allow": [tmp_path / "new"], "keep": 1}}
    (tmp_path / "new").mkdir()

    def planned(request, builds=own):
        pool = {"frameworks": ["numpy", "jax"], "builds": builds}
        configure(tmp_path, monkeypatch, CASES, extra=extra, **pool)
        assignment = Planner(sqlite_store, load_config(), request).assignment("run", "test")
        if assignment.failure:
            raise UsageError(assignment.failure)
        assert assignment.settings.builds == {}
        found = {}
        for choice in assignment.builds:
            builds = filter(None, (choice.build, choice.against))
            names = [b.id.rpartition("-")[0] if b.is_package else b.kind for b in builds]
            for case in assignment.cases_of(choice):
                found[case.framework, case.engine] = " against ".join(names)
        assert len(found) == len(assignment.cases)
        return found

    return planned


def test_each_case_gets_its_engines_build_or_its_frameworks(plan):
    expected = {H2H: "installed", NUMPY: "installed", JAX: "jax-1", SYNC: "tpu-sync-1"}
    assert plan(NightlyRequest()) == expected
    shown = cli("nightly", "--dry-run").stdout
    assert "build installed, " in shown
    assert "jax-1-py3-none-any.whl for jax, " in shown


def test_a_named_build_replaces_that_of_its_package_or_else_the_pools_own(plan, tmp_path):
    sync, other = (package(tmp_path / "new", name, "2") for name in ("tpu_sync", "other"))
    before = plan(NightlyRequest())
    assert plan(NightlyRequest(build=sync)) == before | {SYNC: "tpu-sync-2"}
    assert plan(NightlyRequest(build=other)) == before | {H2H: "other-2", NUMPY: "other-2"}
    assert plan(NightlyRequest(build=other, filter=["tpu_sync"])) == {SYNC: "other-2"}
    with pytest.raises(UsageError, match="has builds for jax and tpu_sync"):
        plan(NightlyRequest(build=other, filter=["jax"]))


def test_each_build_has_its_own_last_good_night_which_is_kept(plan, tmp_path, sqlite_store):
    config = (plan(NightlyRequest()), load_config())[1]
    choices = Planner(sqlite_store, config, NightlyRequest()).builds_of("test")
    builds = {choice.keys[0]: choice.build for choice in choices}
    nights = {
        "": [result(framework="numpy", status="failed")],
        "jax": [result()],
        "tpu_sync": [result(engine="tpu_sync"), result(engine="standard")],
    }
    for key, results in nights.items():
        run_id = store_night(sqlite_store, 0, results, pool="test", build=builds[key].id)
    judge_run(sqlite_store, config.limits, run_id, "test")

    new = package(tmp_path / "new", "tpu_sync", "2")
    assert plan(BuildCheckRequest(build=new)) == {SYNC: "tpu-sync-2 against tpu-sync-1"}
    with pytest.raises(UsageError, match="no good night yet"):
        plan(BuildCheckRequest(build=new, filter=["h2h"]))
    plan(NightlyRequest(build=new, filter=["h2h"]))
    prune_builds(sqlite_store, config)
    assert all(Path(builds[key].source).is_file() for key in ("jax", "tpu_sync"))
    assert resolving.runnable_build(sqlite_store, builds["jax"].id, config.pools["test"])


@pytest.mark.parametrize(
    ("key", "said"), [("tpu-sync", "did you mean 'tpu_sync'"), ("torch", "no case of suite would")]
)
def test_a_key_that_no_case_goes_by_is_refused(plan, key, said):
    with pytest.raises(UsageError, match=f"pools.test.builds: .*{said}"):
        plan(NightlyRequest(), {key: "installed"})


@pytest.mark.full
def test_a_build_that_cannot_be_had_or_installed_costs_no_other_its_night(tmp_path, monkeypatch):
    unfit = wheel_build(tmp_path, "1", "mooncake", {"mooncake.py": ""}, tag="cp27-cp27m-win32")
    cases = [QUICK_CASE | {"engine": engine} for engine in ("mooncake", "nixl", "native")]
    configure(tmp_path, monkeypatch, cases, builds={"mooncake": unfit.source, "nixl": "./absent"})
    outcome = Night().finish()
    assert outcome.status == 3
    rows = {row.engine: row for row in query("SELECT * FROM v_trend")}
    assert (rows["native"].status, rows["native"].verdict) == ("ok", "no_baseline")
    assert (rows["mooncake"].status, rows["nixl"].status) == ("missing", "missing")
    assert "not a supported wheel" in rows["mooncake"].reason
    assert "there is no wheel or folder" in rows["nixl"].reason
    assert query("SELECT completed FROM assignments") == [(True,)]

    done = cli("doctor", "--json")
    errors = [each for each in json.loads(done.stdout) if each["level"] == "error"]
    assert (done.returncode, [each["check"] for each in errors]) == (3, ["build", "build"])
