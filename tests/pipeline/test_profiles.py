"""A build check that is asked where the added time went."""

import pytest

from raiden_perf.errors import ExitStatus
from raiden_perf.model.profiles import Profile
from raiden_perf.model.requests import BuildCheckRequest
from raiden_perf.report.comparison import as_json, as_markdown, read_comparison
from raiden_perf.stats import summarise
from tests.support.cli import cli
from tests.support.pipeline import query
from tests.support.sites import Site

HOSTILE = "<script>@all</script> (libx)"


def profiled(planted_s):
    stacks = {("main (libx)", "copy (libx)", "memcpy (libc)"): 0.001}
    stacks |= {("main (libx)", HOSTILE, "nanosleep (libc)", "(asleep)"): planted_s}
    samples_ns = [round((0.001 + planted_s) * 1e9)] * 3
    profiles = (Profile.of("sender", "perf", stacks), Profile.of("sender", "py-spy", {}, "refused"))
    return {"call_profiles": profiles, "samples_ns": samples_ns, "summary": summarise(samples_ns)}


@pytest.fixture
def check(sqlite_store, tmp_path, monkeypatch):
    """The first case is slower. `in_profile(is_new)` gives the fields of a profiled result."""

    def run(in_profile, **params):
        def measure(_, attempt, slot):
            is_new = attempt.trial.arm == "candidate"
            if attempt.purpose == "profile":
                return in_profile(is_new)
            is_slower = is_new and "x4-" in slot.case_name
            counters = {"sender": {"voluntary_switches": 40 if is_slower else 2}}
            return {"value": 5e8 if is_slower else 1e9, "counters": counters}

        site = Site(sqlite_store, tmp_path, monkeypatch)
        site.measure = measure
        builds = {"build": site.wheel("new"), "against": site.wheel("old")}
        run_id = site.night(request=BuildCheckRequest, **builds, **params)
        return read_comparison(sqlite_store, run_id)

    return run


def test_the_slower_case_is_profiled_apart_and_its_frames_stay_text(check, tmp_path):
    found = check(lambda is_new: profiled(0.004 * is_new), profile=True)
    assert (found.exit_status, found.rows[0].ratio) == (ExitStatus.REGRESSION, pytest.approx(0.5))
    assert query("SELECT COUNT(*) FROM v_measurements WHERE run_kind = 'profile'") == [(2,)]
    document, markdown = as_json(found), as_markdown(found)
    assert [len(row["moved_counters"]) for row in document["comparisons"]] == [1, 0]
    assert "voluntary context switches on the sender: 2.00 -&#62; 40.0 per call" in markdown
    [series] = document["profiles"][0]["series"]
    assert [(top["frame"], top["state"]) for top in series["top_frames"]] == [(HOSTILE, "asleep")]
    shown = cli("profiles", found.run_id, "--out", tmp_path / "graphs.html").stdout
    assert f"  +4.00 ms {HOSTILE}, asleep [perf on the sender]\n" in shown
    assert "Not profiled: py-spy on the sender: refused\n" in shown
    page = (tmp_path / "graphs.html").read_text()
    assert "left: 0.00%; width: 80.00%; background: hsl(5 90% 68%)" in page
    assert "<script" not in page + markdown


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        (None, ExitStatus.REGRESSION, "could not be profiled: the worker crashed"),
        (profiled(0) | {"call_profiles": ()}, ExitStatus.REGRESSION, "too old to profile"),
        ({"status": "corrupt"}, ExitStatus.FAILED, "is corrupt"),
    ],
    ids=["crash", "old worker", "corrupt"],
)
def test_only_corruption_in_a_profiled_round_changes_the_outcome(check, fields, status, said):
    found = check(lambda _: fields, profile=True)
    assert (found.exit_status, found.retries) == (status, ())
    assert said in found.profiles[0].problems[0]


def test_nothing_is_profiled_unasked(check):
    found = check(pytest.fail)
    done = cli("profiles", found.run_id)
    assert (done.returncode, "compare --profile" in done.stderr) == (2, True)
