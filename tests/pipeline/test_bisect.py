import pytest

from raiden_perf.errors import BuildError, ExitStatus, RunError
from raiden_perf.model.requests import BisectRequest
from raiden_perf.providers.base import UnreachableError
from raiden_perf.providers.local import LocalProvider
from raiden_perf.report.bisection import as_json, read_bisection
from raiden_perf.store import open_store
from tests.support.cli import cli
from tests.support.pipeline import query
from tests.support.sites import Site, version_of

pytestmark = pytest.mark.full

BUILDS = 12


@pytest.fixture
def make_site(tmp_path, monkeypatch):
    with open_store() as store:
        yield lambda **settings: Site(store, tmp_path, monkeypatch, **settings)


def slower_from(*versions):
    """Only the first of the two cases loses, a fifth at each of these."""

    def measure(_, attempt, slot):
        passed = sum(version_of(attempt.build.id) >= each for each in versions)
        return {"value": 1e9 * 0.8 ** (passed * ("x4-" in slot.case_name))}

    return measure


def bisect(site, **params):
    good, *_, bad = site.wheels(BUILDS)
    ends = {} if "alert" in params else {"good": good, "bad": bad}
    return read_bisection(site.store, site.night(request=BisectRequest, **ends, **params))


def test_the_culprit_is_named_with_its_size_past_builds_that_do_not_install_or_run(
    make_site, monkeypatch
):
    def prepare(self, lease, build):
        if version_of(build.id) == 5:
            raise BuildError("it does not compile")
        return True

    site, usual = make_site(), slower_from(9)
    monkeypatch.setattr(LocalProvider, "prepare", prepare)
    troubles = {6: None, 4: {"status": "corrupt"}}
    site.measure = lambda *seen: troubles.get(version_of(seen[1].build.id), usual(*seen))
    report = bisect(site)
    found = as_json(report)
    assert (version_of(found["culprit"]), found["exit_status"]) == (9, ExitStatus.REGRESSION)
    assert sorted(map(version_of, found["skipped"])) == [4, 5, 6]
    assert found["steps"][-1]["purpose"] == "verify"
    [row] = query("SELECT * FROM v_bisections")
    assert (row.outcome, version_of(row.after_build)) == ("culprit", 8)
    assert (row.loss_pct, "x4-" in row.series) == (pytest.approx(20), True)
    assert query("SELECT COUNT(*) FROM leases WHERE state = 'released'") == [(1,)]
    assert report.summary() == f"Culprit: {found['culprit']}."


def test_two_culprits(make_site):
    site = make_site()
    site.measure = slower_from(2, 9)
    assert sorted(map(version_of, bisect(site).culprits)) == [2, 9]


def test_without_a_loss_it_says_so(make_site):
    found = as_json(bisect(make_site()))
    assert (found["culprit"], found["outcome"], found["exit_status"]) == (None, "not_reproduced", 0)
    assert found["summary"] == "Could not reproduce a loss."


def test_an_end_that_does_not_run_fails_the_bisection(make_site):
    site = make_site()
    site.measure = lambda _, seen, __: {} if version_of(seen.build.id) else {"status": "failed"}
    report = bisect(site)
    assert (report.exit_status, report.culprits) == (ExitStatus.FAILED, [])
    assert "was failed with engine-0-" in report.cause


def test_the_next_run_goes_on_from_where_one_broke_off(make_site):
    site, usual, seen = make_site(), slower_from(9), []

    def lose_the_hosts(pool, attempt, slot):
        if version_of(attempt.build.id) == 8:
            raise RunError("the hosts are gone")
        return usual(pool, attempt, slot)

    site.measure = lose_the_hosts
    assert bisect(site).exit_status == ExitStatus.FAILED
    site.measure = lambda *each: seen.append(version_of(each[1].build.id)) or usual(*each)
    assert version_of(bisect(site).culprits[0]) == 9
    assert min(seen) == 5


def test_out_of_time_it_gives_the_range_and_the_next_run_goes_on(make_site):
    site = make_site()
    site.measure = slower_from(9)
    report = bisect(site, budget_s=1e-6)
    assert (report.exit_status, report.culprits) == (ExitStatus.REGRESSION, [])
    assert report.summary().endswith("The budget is spent; the same command goes on.")
    assert len(bisect(site).culprits) == 1
    assert query("SELECT COUNT(*) FROM experiments WHERE run_id = 'night-2' AND number = 0")
    assert not query(
        "SELECT 1 FROM v_measurements WHERE run_id = 'night-2' AND series LIKE '%x8-%'"
    )


@pytest.mark.parametrize("bisect_budget_s", [0, 600])
def test_an_alert_is_bisected_by_its_night_or_on_request(make_site, bisect_budget_s):
    site = make_site(bisect_budget_s=bisect_budget_s)
    site.measure = slower_from(9)
    good, *_, bad = site.wheels(BUILDS)
    for build in [good] * 6 + [bad]:
        site.night(build=build)
    [alert] = query("SELECT alert_id, cause FROM v_alerts")
    assert alert.cause == "build"
    if not bisect_budget_s:
        assert not query("SELECT 1 FROM v_bisections")
        bisect(site, alert=alert.alert_id)
    site.night(build=bad)
    [row] = query("SELECT alert_id, culprit FROM v_bisections")
    assert (row.alert_id, version_of(row.culprit)) == (alert.alert_id, 9)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give a good build and a bad one, or else an alert"),
        (["--good", "{0}", "--alert", "1"], "give a good build and a bad one, or else an alert"),
        (["--alert", "7"], "there is no alert 7"),
        (["--good", "{1}", "--bad", "{0}"], "is newer than the bad one"),
        (["--good", "{0}", "--bad", "nonsense"], "no build has the id 'nonsense'"),
        (["--good", "{0}", "--bad", "/elsewhere/a-1-py3-none-any.whl"], "not on the allow-list"),
        (["--good", "{0}", "--bad", "{1}"], "a bisection runs on one pool; name one of a, b"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(make_site, flags, cause):
    wheels = make_site(pools=("a", "b")).wheels(2)
    done = cli("bisect", *(flag.format(*wheels) for flag in flags))
    assert (done.returncode, cause in done.stderr) == (ExitStatus.USAGE, True), done.stderr
    assert not query("SELECT 1 FROM v_runs")


@pytest.mark.parametrize(
    ("broken", "trouble"), [(9, None), (8, {"status": "failed"}), (8, {"status": "unsupported"})]
)
def test_a_case_that_does_not_run_beside_the_culprit_costs_no_other_its_answer(
    make_site, broken, trouble
):
    def measure(_, attempt, slot):
        version, is_first = version_of(attempt.build.id), "x4-" in slot.case_name
        if version == broken and not is_first:
            return trouble
        return {"value": 1e9 * (0.7 if is_first else 0.8) ** (version >= 9)}

    site = make_site()
    site.measure = measure
    report = bisect(site)
    assert (report.exit_status, list(map(version_of, report.culprits))) == (1, [9])
    assert list(map(version_of, report.skipped)) == [broken]
    [row] = query("SELECT * FROM v_bisections WHERE series LIKE '%x8-%'")
    assert (version_of(row.after_build), version_of(row.up_to_build)) == (broken - 1, broken + 1)


def test_a_search_that_broke_off_while_profiling_is_not_repeated(make_site):
    site, usual, purposes = make_site(peer_timeout_s=0.001), slower_from(9), set()

    def break_off_at_the_end(pool, attempt, slot):
        if attempt.purpose == "profile":
            raise UnreachableError("the host does not answer")
        return usual(pool, attempt, slot)

    site.measure = break_off_at_the_end
    assert bisect(site).exit_status == ExitStatus.FAILED
    site.measure = lambda *each: purposes.add(each[1].purpose) or usual(*each)
    assert (version_of(bisect(site).culprits[0]), purposes) == (9, {"profile"})


def night_of_a_loss(site, measure):
    """The exit status of the night that bisects."""
    site.measure = measure
    good, *_, bad = site.wheels(BUILDS)
    for build in [good] * 6 + [bad]:
        run_id = site.night(build=build, reported=False)
    return query(f"SELECT exit_status FROM runs WHERE id = '{run_id}'")[0].exit_status


def test_hosts_that_fall_silent_in_its_bisection_do_not_fail_a_night(make_site):
    def measure(pool, attempt, slot):
        if attempt.purpose == "bisect":
            raise UnreachableError("the host does not answer")
        return slower_from(9)(pool, attempt, slot)

    site = make_site(bisect_budget_s=600, peer_timeout_s=0.001)
    assert night_of_a_loss(site, measure) == ExitStatus.REGRESSION


@pytest.mark.parametrize(
    ("purpose", "version", "status"),
    [("profile", 8, ExitStatus.REGRESSION), ("bisect", BUILDS - 1, ExitStatus.FAILED)],
)
def test_corruption_in_its_bisection_fails_a_night_only_if_the_build_is_its_own(
    make_site, purpose, version, status
):
    def measure(pool, attempt, slot):
        if (attempt.purpose, version_of(attempt.build.id)) == (purpose, version):
            return {"status": "corrupt"}
        return slower_from(9)(pool, attempt, slot)

    assert night_of_a_loss(make_site(bisect_budget_s=600), measure) == status


def test_a_bisection_that_waited_behind_one_that_failed_gets_the_next_night(make_site):
    def measure(_, attempt, slot):
        version, is_first = version_of(attempt.build.id), "x4-" in slot.case_name
        if attempt.purpose == "bisect" and not broken:
            broken.append(is_first)
            raise RunError("the disk is full")
        return {"value": 1e9 * 0.8 ** (version >= (3 if is_first else 9))}

    site, broken = make_site(), []
    site.measure, wheels = measure, site.wheels(BUILDS)
    for version in [0] * 6 + [5, 11]:
        site.night(build=wheels[version], reported=False)
    site = make_site(bisect_budget_s=600)
    site.measure, site.runs = measure, 8
    for _ in range(2):
        site.night(build=wheels[11], reported=False)
    [row] = query("SELECT culprit FROM v_bisections WHERE culprit IS NOT NULL")
    assert version_of(row.culprit) == (9 if broken[0] else 3)
