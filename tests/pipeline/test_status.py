"""No outlet is green unless each pool's newest night is whole and judged."""

import contextlib
import io
import json
import os
import random
import subprocess
from datetime import timedelta

import pytest

from raiden_perf import analysis
from raiden_perf.clock import now
from raiden_perf.errors import UsageError
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.pipeline import closing, planning, steps
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.report.dashboard import default_path
from raiden_perf.store import open_store
from tests.support.cli import cli
from tests.support.needs import missing
from tests.support.pipeline import query
from tests.support.sites import FILTER, Site, first_screen

pytestmark = pytest.mark.full

LIMITS = {"limits": {"min_nights": 3}}


@pytest.fixture
def make_site(sqlite_store, tmp_path, monkeypatch):
    def make(*pools, nights=4, **settings):
        site = Site(sqlite_store, tmp_path, monkeypatch, pools or ("a",), extra=LIMITS, **settings)
        for night in range(nights):
            site.night(reported=night == nights - 1)
        return site

    return make


def standing():
    """The deployment's state and exit status, on which all its outlets must agree."""
    page = first_screen()
    [view] = query("SELECT state, exit_status, summary FROM v_status WHERE pool = '*'")
    done = cli("check", "--json")
    check = json.loads(done.stdout)
    assert tuple(view) == (check["state"], done.returncode, check["summary"])
    assert (page["state"], page["passes"]) == (check["state"], not done.returncode)
    assert page["headline"] == check["summary"]
    return check["state"], done.returncode


def ending(run_id):
    """A run's state and exit status, on which all its outlets must agree."""
    [run] = query(f"SELECT state, exit_status FROM v_runs WHERE run_id = '{run_id}'")
    assert closing.gate(run_id).status == run.exit_status
    with contextlib.redirect_stdout(io.StringIO()) as terminal:
        closing.print_results(run_id)
    said = terminal.getvalue()
    assert ("The night FAILED" in said, "REGRESSION:" in said, "No regression." in said) == (
        (run.exit_status == 3, run.exit_status == 1, run.state == "ok")
    )
    assert bool(told("failed_night", run_id)) == (run.exit_status == 3)
    return tuple(run)


def told(kind, subject="%"):
    return query(f"SELECT title FROM events WHERE kind = '{kind}' AND subject LIKE '{subject}'")


def measuring(**fields):
    return lambda *_: fields


def test_a_steady_night_is_fine_everywhere(make_site):
    site = make_site("a", "b")
    assert ending(site.night()) == standing() == ("ok", 0)


@pytest.mark.parametrize("step", ["lease", "await_pair", "release"])
def test_a_killed_night_is_not_fine_before_or_after_the_watchdog(make_site, step):
    site = make_site(lease_s=3600)
    run_id = site.night(killed_before=step)
    assert standing() == ("unfinished", 3)
    if step != "lease":
        site.expire_leases()
        cli("watchdog")
        # With only the release left to do, the watchdog completes it.
        assert ending(run_id) == standing() == (("ok", 0) if step == "release" else ("failed", 3))


@contextlib.contextmanager
def outage(monkeypatch, folder):
    with monkeypatch.context() as patch:
        (folder / "unusable.db").mkdir(exist_ok=True)
        patch.setenv("RAIDEN_PERF_DB_URL", f"sqlite:///{folder}/unusable.db")
        yield


def test_a_night_that_the_database_could_not_record_is_not_forgotten(
    make_site, monkeypatch, tmp_path
):
    site = make_site()
    with outage(monkeypatch, tmp_path):
        assert cli("nightly").returncode == 3
    assert first_screen() is None
    assert "unusable.db" in default_path().read_text()
    assert cli("check").returncode == 3
    assert standing() == ("failed", 3)
    site.night()
    assert standing() == ("ok", 0)


def test_a_night_on_a_full_disk_is_not_forgotten(tmp_path, monkeypatch):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]).returncode:
        missing("the right to mount a small disk")
    try:
        monkeypatch.setenv("RAIDEN_PERF_HOME", str(disk))
        with monkeypatch.context() as patch, open_store() as store:
            Site(store, tmp_path, patch).night()
            config = os.environ["RAIDEN_PERF_CONFIG"]
        monkeypatch.setenv("RAIDEN_PERF_CONFIG", config)
        assert standing() == ("no_baseline", 0)
        with pytest.raises(OSError, match="No space"):
            (disk / "ballast").write_bytes(bytes(16 << 20))
        assert cli("nightly").returncode == 3
        assert first_screen() is None
        (disk / "ballast").unlink()
        assert cli("check").returncode == 3
        assert standing() == ("failed", 3)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_one_pools_good_night_does_not_hide_anothers_bad_one(make_site):
    site = make_site("a", "b")
    site.measure = measuring(status="corrupt")
    assert ending(site.night(pool="a")) == ("failed", 3)
    site.measure = measuring()
    assert ending(site.night(pool="b")) == ("ok", 0)
    assert standing() == ("failed", 3)
    states = dict(query("SELECT pool, state FROM v_status"))
    assert states == {"*": "failed", "a": "failed", "b": "ok"}


def test_a_night_of_the_good_cases_does_not_hide_the_bad_one(make_site):
    site = make_site()
    site.measure = lambda _, __, slot: {"status": "corrupt"} if "x8" in slot.case_name else {}
    site.night()
    site.night(filter=FILTER)
    assert standing() == ("failed", 3)
    site.measure = measuring()
    site.night(filter=["x8-"])
    assert standing()[1] == 0


@pytest.mark.parametrize(
    "place",
    [{"link": "network"}, {"hardware": "cpu-3"}],
    ids=str,
)
def test_a_result_that_leaves_its_series_fails_until_that_is_accepted(
    make_site, sqlite_store, place
):
    site = make_site()
    good = analysis.last_good_build(sqlite_store, "a")
    site.measure = measuring(value=5e8, **place)
    for night in range(4):
        run_id = site.night(build=site.wheel("halved"), reported=night == 3)
    assert ending(run_id) == standing() == ("series_changed", 3)
    assert "Series changed" in told("failed_night", run_id)[0].title
    assert analysis.last_good_build(sqlite_store, "a") == good

    assert cli("alerts", "accept-series", run_id, "--reason", "one NIC from now").returncode == 0
    assert standing() == ("ok", 0)
    assert ending(site.night(build=site.wheel("halved"))) == ("ok", 0)
    assert analysis.last_good_build(sqlite_store, "a").startswith("halved")
    assert cli("alerts", "undo", "1", "--reason", "a mistake").returncode == 0
    assert standing() == ("series_changed", 3)


def test_a_pool_may_be_on_either_of_two_accepted_machines(make_site):
    site = make_site()
    site.measure = measuring(hardware="cpu-other")
    cli("alerts", "accept-series", site.night(), "--keep-old", "--reason", "a mixed fleet")
    for site.measure in (measuring(), measuring(hardware="cpu-other")):
        assert ending(site.night())[1] == 0
    assert cli("alerts", "accept-series", "night-1", "--reason", "why not").returncode == 2


def test_a_build_that_was_not_cleared_is_never_the_last_good_one(make_site, sqlite_store):
    site = make_site(nights=0)
    for night in range(12):
        site.measure = measuring(value=1e9 * (1 + 0.05 * (night % 3 - 1)))
        site.night(build=site.wheel("old"), reported=False)

    def erratic(_, attempt, __):
        is_new = attempt.build.id.startswith("new")
        if not attempt.trial:
            return {"value": 0.9e9}
        return {"value": [0.4e9, 1.6e9][attempt.trial.experiment_round % 2] if is_new else 1e9}

    site.measure = erratic
    for _ in range(2):
        assert ending(site.night(build=site.wheel("new"))) == standing() == ("not_cleared", 0)
    assert analysis.last_good_build(sqlite_store, "a").startswith("old")
    assert len(told("warning")) == 1

    site.measure = lambda _, attempt, __: {"value": 2e8 if "new" in attempt.build.id else 1e9}
    assert ending(site.night(build=site.wheel("new"))) == ("regressed", 1)
    alerts = query("SELECT last_good_build, first_bad_build, cause FROM v_alerts")
    assert {(good[:3], bad[:3], cause) for good, bad, cause in alerts} == {("old", "new", "build")}


@pytest.mark.parametrize("few", [{"filter": [*FILTER, ""]}, {"suite": "one.toml"}], ids=str)
def test_a_few_cases_do_not_make_a_build_the_last_good_one(make_site, sqlite_store, tmp_path, few):
    site = make_site()
    (tmp_path / "one.toml").write_text(
        '[[cases]]\nbenchmark = "h2h"\nnum_layers = 1\nnum_blocks = 4\nblock_size = 65536\n'
    )
    good = analysis.last_good_build(sqlite_store, "a")
    assert ending(site.night(build=site.wheel("new"), **few)) == ("incomplete", 0)
    assert analysis.last_good_build(sqlite_store, "a") == good is not None


def test_a_series_too_noisy_to_show_a_loss_is_not_called_fine(make_site):
    site = make_site(nights=0, confirm_budget_s=0)
    for value in (10, 4, 16, 6, 13, 5, 15, 9, 7):
        site.measure = measuring(value=value * 1e8)
        run_id = site.night(reported=value == 7)
    assert ending(run_id) == standing() == ("noisy", 0)
    reasons = [row["reason"] for row in json.loads(cli("check", "--json").stdout)["series"]]
    assert [reason.partition(":")[0] for reason in reasons] == ["Too noisy to tell"] * 2


def test_a_crash_is_shown_though_the_next_attempt_passes(make_site):
    site = make_site(attempts=2)
    site.measure = lambda _, a, __: None if (a.purpose, a.number) == ("measure", 1) else {}
    assert ending(site.night()) == standing() == ("retried", 0)
    assert "the worker crashed" in cli("check").stdout
    assert len(told("warning")) == 1


def test_triage_rewrites_the_dashboard(make_site):
    site = make_site()
    site.measure = measuring(value=1e8)
    assert ending(site.night()) == standing() == ("regressed", 1)
    cli("alerts", "mute", "1", "--incident", "--for", "1d", "--reason", "known")
    assert standing() == ("muted", 0)
    cli("alerts", "accept", "1", "--incident", "--reason", "the new normal")
    assert standing() == ("ok", 0)


def test_an_alert_that_its_own_night_withdraws_is_no_incident(make_site):
    site = make_site()
    site.measure = lambda _, attempt, __: {} if attempt.trial else {"value": 1e8}
    assert ending(site.night()) == standing() == ("suspect", 0)
    assert query("SELECT state, incident_id FROM v_alerts") == [("withdrawn", None)] * 2
    assert query("SELECT id FROM incidents") == told("incident") == []


def test_an_alert_whose_night_dies_before_its_reruns_still_becomes_an_incident(make_site):
    site = make_site()
    site.measure = measuring(value=1e8)
    run_id = site.night(killed_before="confirm")
    assert standing() == ("regressed", 1)
    assert query("SELECT id FROM incidents") == []
    closing.report(run_id)
    closing.send_notifications()
    assert len(told("incident")) == 1


def test_the_view_lapses_when_nothing_runs_any_more(store, tmp_path, monkeypatch):
    Site(store, tmp_path, monkeypatch).night()
    assert dict(query("SELECT pool, exit_status FROM v_status")) == {"*": 0, "a": 0}
    with store.write() as connection:
        connection.exec_driver_sql("UPDATE pool_states SET expires_at = '2020-01-01 00:00:00'")
    assert set(query("SELECT state, exit_status FROM v_status")) == {("stale", 3)}


@pytest.mark.parametrize(
    "typo",
    [
        {"build": "wheelz"},
        {"build": "instaled"},
        {"build": "/elsewhere"},
        {"pool": "aa"},
        {"suite": "smok"},
        {"filter": ["no such case"]},
    ],
    ids=str,
)
def test_a_typo_fails_in_plan_and_leaves_the_first_screen(make_site, typo):
    make_site(nights=1)
    with pytest.raises(UsageError):
        planning.plan_run("typo", NightlyRequest, typo)
    assert closing.gate("typo").status == 3
    assert query("SELECT state FROM v_runs WHERE run_id = 'typo'") == [("refused",)]
    assert standing() == ("no_baseline", 0)


def test_a_label_is_no_typo_and_a_pools_own_mistake_is_a_failed_night(make_site, tmp_path):
    site = make_site(nights=0)
    assert ending(site.night(build="rc-7"))[1] == 0
    (tmp_path / "suite.toml").unlink()
    assert ending(site.night(filter=FILTER)) == standing() == ("failed", 3)


def test_pools_that_share_hosts_do_not_use_up_each_others_wait(make_site):
    make_site("a", "b", nights=0)
    planning.plan_run("both", NightlyRequest, {})
    for pool in "ab":
        steps.take_step("lease", "both", pool)
    assert steps.take_step("provision", "both", "a") is None
    assert "waiting for hosts" in steps.take_step("provision", "both", "b").detail
    steps.take_step("release", "both", "a")
    assert steps.take_step("provision", "both", "b") is None


def test_no_surprise_while_collecting_keeps_the_hosts(make_site, sqlite_store, monkeypatch):
    run_id = make_site(nights=0).night(killed_before="await_pair")
    monkeypatch.setattr(steps, "abort_open_attempts", lambda _: {}["a bug"])
    steps.take_step("release", run_id, "a")
    assert PoolRun.load(sqlite_store, run_id, "a").lease().state == "released"


def test_a_night_killed_before_its_reruns_does_not_clear_its_build(make_site, sqlite_store):
    site = make_site(nights=0)
    for night in range(8):
        site.measure = measuring(value=1e9 * (1 + 0.05 * (night % 3 - 1)))
        site.night(build=site.wheel("old"), reported=False)
    site.measure = lambda _, attempt, __: {"value": 9e8 if "new" in attempt.build.id else 1e9}
    site.night("confirm", build=site.wheel("new"))
    site.expire_leases()
    cli("watchdog")
    assert analysis.last_good_build(sqlite_store, "a").startswith("old")
    assert ending(site.night(build=site.wheel("new"))) == ("regressed", 1)


def test_a_lost_night_is_mended_only_by_measuring_what_it_owed(make_site, monkeypatch, tmp_path):
    site = make_site("a", "b", nights=1)
    with outage(monkeypatch, tmp_path):
        site.night()
    site.night(pool="b")
    site.night(pool="a", filter=FILTER)
    assert standing() == ("failed", 3)
    assert len(told("failed_night")) == 1
    site.night(pool="a", filter=["x8-"])
    site.night(pool="a", filter=["x8-"])
    assert standing() == ("incomplete", 0)


def test_a_case_that_other_hardware_does_not_support_has_changed_series(make_site):
    site = make_site(nights=1)
    lost_chip = {"status": "unsupported", "hardware": "cpu-3"}
    site.measure = lambda _, __, slot: lost_chip if "x8" in slot.case_name else {}
    run_id = site.night()
    assert ending(run_id) == ("series_changed", 3)
    cli("alerts", "accept-series", run_id, "--reason", "a smaller machine")
    assert ending(site.night())[1] == 0


def test_a_pools_excluded_night_shows_though_another_pool_ran_later(make_site):
    site = make_site("a", "b", nights=1)
    run_id = site.night(pool="a")
    site.night(pool="b")
    cli("alerts", "exclude", run_id, "--reason", "a fire drill")
    assert standing() == ("excluded", 0)


def import_history(folder, last_days_ago, *flags):
    """A daily history of a series for each number of days since its last value."""
    rows = [
        f"{(now() - timedelta(days=last + day)):%Y-%m-%dT02:00:00Z},case{number},speed,100,B/s"
        for number, last in enumerate(last_days_ago)
        for day in range(1, 12)
    ]
    (folder / "history.csv").write_text("\n".join(["time,case,metric,value,unit", *rows]))
    assert cli("import", folder / "history.csv", *flags).returncode == 0
    cli("check")
    cli("report")


def test_an_imported_history_is_not_fine_without_most_of_its_series(sqlite_store, tmp_path):
    import_history(tmp_path, [0, 0, 5, 5, 5, 5])
    assert standing() == ("absent", 3)
    [(run_id,)] = query("SELECT DISTINCT run_id FROM measurements ORDER BY 1 DESC LIMIT 1")
    cli("alerts", "accept-series", run_id, "--reason", "we dropped them")
    assert standing() == ("ok", 0)


def test_an_imported_history_is_not_fine_long_after_it_ended(sqlite_store, tmp_path):
    import_history(tmp_path, [540, 540])
    assert standing() == ("stale", 3)
    assert cli("check", "--any-age").returncode == 0
    [(old,)] = query("SELECT MAX(run_id) FROM measurements")
    import_history(tmp_path, [0], "--pool", "live")
    assert standing() == ("stale", 3)
    cli("alerts", "accept-series", old, "--reason", "that rig is gone")
    assert standing() == ("ok", 0)


def test_a_history_without_times_has_no_age(sqlite_store, tmp_path):
    (tmp_path / "history.csv").write_text("\n".join(["speed (GB/s)", *["100"] * 12]))
    assert cli("import", tmp_path / "history.csv").returncode == 0
    assert cli("check").returncode == 0


class Chaos:
    """Does things at random, and keeps its own simple account of what is wrong."""

    FAULTS = (
        *(None, None, None, None, "slow", "corrupt", "crash", "moved"),
        *("typo", "outage", "await_pair", "ingest", "judge"),
    )

    def __init__(self, site, seed, during_outage):
        self.site, self.random, self.during_outage = site, random.Random(seed), during_outage
        #: Each pool's nights: the run's id, the cases that it planned, and those that went wrong.
        self.nights = {"a": [], "b": []}

    def act(self):
        self.random.choice([*[self.night] * 4, self.watchdog, self.triage])()

    def night(self):
        fault, pool = self.random.choice(self.FAULTS), self.random.choice(["a", "b", None])
        is_filtered = self.random.random() < 0.3
        params = {"pool": pool, "filter": FILTER if is_filtered else None}
        cases, bad = {"x4"} if is_filtered else {"x4", "x8"}, self.random.choice(["x4", "x8"])
        fields = {
            "slow": {"value": 1e8},
            "corrupt": {"status": "corrupt"},
            "crash": None,
            "moved": {"link": f"link-{self.site.runs}"},
        }.get(fault, {})
        self.site.measure = lambda _, __, slot: fields if bad in slot.case_name else {}
        if fault == "typo":
            assert ending(self.site.night(**params, build="wheelz")) == ("refused", 3)
            return
        wrong = cases & {bad} if fault in ("corrupt", "crash", "moved") else set()
        if fault == "outage":
            with self.during_outage():
                self.site.night(**params)
            assert first_screen() is None
            cli("check")
            run_id, wrong = "lost", {"all"}
        elif fault in ("await_pair", "ingest", "judge"):
            run_id, wrong = self.site.night(fault, **params), cases
            assert not first_screen()["passes"]
            # It judges the values that the night left, which is news to the other outlets.
            cli("check")
        else:
            run_id = self.site.night(**params)
            assert ending(run_id)[1] == 3 or not wrong
        for name in [pool] if pool else self.nights:
            self.nights[name].append((run_id, cases, wrong))

    def watchdog(self):
        self.site.expire_leases()
        cli("watchdog")
        assert query("SELECT id FROM leases WHERE state <> 'released'") == []

    def triage(self):
        reason = ("--reason", "seeded")
        if alerts := query("SELECT alert_id FROM v_alerts WHERE state = 'open'"):
            action = self.random.choice([("accept",), ("mute", "--for", "1d")])
            assert cli("alerts", *action, alerts[0].alert_id, *reason).returncode == 0
        elif (nights := self.nights[self.random.choice("ab")]) and nights[-1][0] != "lost":
            run_id = nights[-1][0]
            assert cli("alerts", "exclude", run_id, *reason).returncode == 0
            for own in self.nights.values():
                own[:] = [night for night in own if night[0] != run_id]

    def is_wrong(self):
        """Whether some pool has a case whose newest measurement is not whole."""
        for nights in self.nights.values():
            seen = set()
            for _, cases, wrong in reversed(nights):
                if wrong - seen - {"all"} or ("all" in wrong and not seen):
                    return True
                seen |= cases
        return bool(query("SELECT 1 FROM v_alerts WHERE state = 'open'"))


@pytest.mark.parametrize(
    "database_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
def test_whatever_happens_the_outlets_agree_and_none_is_falsely_green(store, monkeypatch, tmp_path):
    site = Site(store, tmp_path, monkeypatch, "ab", extra=LIMITS, confirm_budget_s=0)
    for night in range(4):
        site.night(reported=night == 3)
    chaos = Chaos(site, 0 if store.path else 1, lambda: outage(monkeypatch, tmp_path))
    for _ in range(25):
        chaos.act()
        assert standing()[1] or not chaos.is_wrong()
    # Nor is it red for ever.
    chaos.watchdog()
    site.measure = measuring()
    for night in range(6):
        run_id = site.night(reported=night == 5)
    assert ending(run_id)[1] == standing()[1] == 0
