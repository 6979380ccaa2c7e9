import gzip
import json
import subprocess
import sys

import pytest

from tests.support.cli import cli
from tests.support.needs import shared
from tests.support.nights import STEADY, Pool

VALUES = [*STEADY, 80.5, 80.5, 80.5]
PLAIN = "series,index,value\n" + "".join(f"a,{n},{value}\n" for n, value in enumerate(VALUES))
FOUND = "series,raised_at,change_at\na,22,20\n"


def backtest(tmp_path, content, *flags):
    path, out = tmp_path / "a.csv", tmp_path / "alerts.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    done = cli("backtest", path, "--out", out, *(flags or ("--better", "higher")))
    return out.read_text() if done.returncode == 0 else (done.returncode, done.stderr)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        gzip.compress(PLAIN.encode()),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace(",", ";").replace(".", ",").replace("value", "Value"),
        "series,index,value\n" + "\n".join(PLAIN.splitlines()[:0:-1]),
        PLAIN.replace("a,3,100.5", "a,3,NaN").replace("a,4,99.5\n", ""),
        "value\n" + "\n".join(map(str, VALUES)),
    ],
    ids=["plain", "gzip", "windows", "semicolons", "reversed", "gaps", "one-column"],
)
def test_a_file_gives_the_same_alerts_however_it_was_saved(tmp_path, content):
    assert backtest(tmp_path, content) == FOUND


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "a,3,1\n", "line 25: 'a' has the index 3 twice"),
        (PLAIN + "a,x,1\n", "line 25: the index 'x' is not a whole number"),
        (PLAIN + "a,30,fast\n", "line 25: the value 'fast' is not a plain number"),
        (PLAIN.replace("value", "rate"), "needs one column 'value'"),
        (PLAIN.replace("series", "name"), "'name'"),
        ("index;value\n0;1,234\n", "may be a decimal mark or group thousands"),
        ("", "a.csv"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    status, error = backtest(tmp_path, content)
    assert (status, error.count("\n"), message in error) == (2, 1, True), error


def test_each_series_needs_its_direction(tmp_path):
    directions = tmp_path / "directions.csv"
    directions.write_text("series,better\na,Lower\n")
    assert backtest(tmp_path, PLAIN, "--directions", directions) == "series,raised_at,change_at\n"
    assert (
        "value of 'b' better?"
        in backtest(tmp_path, PLAIN + "b,0,1\n", "--directions", directions)[1]
    )


def test_other_limits_can_be_tried_on_the_stored_history_without_changing_it(
    tmp_path, sqlite_store
):
    pool = Pool(sqlite_store)
    pool.measure(*VALUES)
    assert "2025-01-21T02:00:00+00:00  2025-01-23T02:00:00+00:00" in cli("backtest").stdout
    config = tmp_path / "lax.toml"
    config.write_text("[limits]\nmin_effect_pct = 30\n")
    assert "Alerts: 0." in cli("backtest", "--config", config).stdout
    assert pool.alerts() == [("open",)]


@pytest.mark.full
def test_the_scores_on_real_noise(tmp_path):
    corpus, out = shared("detection/injected"), tmp_path / "alerts.csv"
    cli(
        "backtest",
        corpus / "series.csv.gz",
        "--directions",
        corpus / "directions.csv",
        "--out",
        out,
    )
    scoring = [sys.executable, corpus.parent / "score.py", corpus, out, "--json"]
    score = json.loads(subprocess.check_output(scoring))
    assert score["f1"] >= 0.92
    assert score["false_per_1000_nights"] <= 0.5
    assert score["median_delay"] <= 2
    assert score["exact_share"] >= 0.85
    assert min(score["recall_by_kind"][kind] for kind in ("step_10", "step_20")) >= 0.97
