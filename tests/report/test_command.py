import base64
import json
import re
import zlib

import pytest

from raiden_perf.report import contents
from tests.report.histories import HOSTILE, Nights, failing, measure, slow_wire
from tests.support.cli import cli, cli_process
from tests.support.telemetry import store_night


def embedded(path):
    packed = re.search('id="packed-data">([^<]*)<', path.read_text())[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))


def detailed_runs(path):
    return [run["id"] for run in embedded(path)["runs"] if run["details"]]


def test_the_report_goes_to_the_state_folder_and_holds_no_users_text_as_html(sqlite_store, home):
    Nights(sqlite_store, 1).add(failing(measure(), HOSTILE))
    assert cli("report").stdout == f"{home / 'report.html'}\n"
    assert "window.injected" not in (home / "report.html").read_text()
    assert embedded(home / "report.html")["nights"][0]["problems"][0]["reason"] == HOSTILE


def test_each_run_has_its_outcome(store, tmp_path):
    slow_wire(store).add(failing(measure(), "killed"))
    assert cli("report", "--out", tmp_path / "new" / "r.html").returncode == 0
    outcomes = [run["state"] for run in embedded(tmp_path / "new" / "r.html")["runs"]]
    assert outcomes == [
        *["no_baseline"] * 5,
        *["ok"] * 3,
        *["suspect"] * 2,
        *["regressed"] * 2,
        "failed",
    ]


def test_a_pool_that_passed_does_not_share_the_failure_of_another(sqlite_store, home):
    store_night(sqlite_store, 0, failing(measure(), "killed"), pool="v5e")
    Nights(sqlite_store, 1).add(pool="v6e")
    cli("report")
    (run,) = embedded(home / "report.html")["runs"]
    assert (run["state"], run["pools"]) == ("failed", ["v5e", "v6e"])
    assert run["pool_states"] == ["failed", "no_baseline"]


def test_last_night_and_a_run_asked_for_keep_their_samples_past_the_budget(
    sqlite_store, home, monkeypatch
):
    Nights(sqlite_store, 4).add_many(4)
    monkeypatch.setattr(contents, "DETAILS_BUDGET_BYTES", 0)
    cli("report", "--run", "night-1")
    assert detailed_runs(home / "report.html") == ["night-1", "night-3"]


def test_the_report_can_be_piped(sqlite_store):
    assert cli_process("report", "--out", "/dev/stdout").stdout.endswith("</html>")


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--run", "absent", "there is no run 'absent'"),
        ("--out", "{home}", "is a directory"),
        ("--out", "{home}/telemetry.db", "names the database"),
        ("--out", "{home}/telemetry.db/report.html", "cannot write"),
    ],
)
def test_bad_input_gets_one_line(sqlite_store, home, flag, value, cause):
    done = cli("report", flag, value.format(home=home))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
