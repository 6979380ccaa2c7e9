import gzip
import json
import subprocess
import sys

import pytest

from tests.support.cli import cli
from tests.support.needs import shared
from tests.support.nights import STEADY, Pool
from tests.support.pool_values import pool_values

VALUES = [*STEADY, 80.5, 80.5, 80.5]
PLAIN = "series,index,value\n" + "".join(f"a,{n},{value}\n" for n, value in enumerate(VALUES))
HEADER = "series,raised_at,change_at,recovered_at,incident\n"
FOUND = HEADER + "a,22,20,,1\n"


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
        ("night,value\nMonday,1\n", "line 2: the night 'Monday' is not a whole number"),
        ("night,value\n3,1\n3,2\n", "line 3: 'a' has the night 3 twice"),
        ("index,night,value\n0,3,1\n1,2,1\n", "the nights of 'a' fall while its index rises"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    status, error = backtest(tmp_path, content)
    assert (status, error.count("\n"), message in error) == (2, 1, True), error


def test_each_series_needs_its_direction(tmp_path):
    directions = tmp_path / "directions.csv"
    directions.write_text("series,better\na,Lower\n")
    assert backtest(tmp_path, PLAIN, "--directions", directions) == HEADER
    assert (
        "value of 'b' better?"
        in backtest(tmp_path, PLAIN + "b,0,1\n", "--directions", directions)[1]
    )


def test_series_are_peers_by_their_night_and_within_their_pool(tmp_path):
    values = pool_values(1, [0.08, 0, 0, 0, 0], mended=47, nights=60)
    # One series starts late, so that its indexes are not its nights.
    rows = [
        f"{name},{index},{own[night]},{night}\n"
        for name, own in values.items()
        for index, night in enumerate(range(5 * (name == "s0"), len(own)))
    ]
    content = "series,index,value,night\n" + "".join(rows)
    [alert] = backtest(tmp_path, content).splitlines()[1:]
    name, raised, first_bad, recovered, incident = alert.split(",")
    assert (name, raised, first_bad, incident) == ("s0", "37", "35", "1")
    assert 42 <= int(recovered) <= 47

    groups = tmp_path / "groups.csv"
    flags = ("--better", "higher", "--groups", groups)
    groups.write_text("series,pool,group\n" + "".join(f"{name},{name},job\n" for name in values))
    assert alert not in backtest(tmp_path, content, *flags)
    for text, message in {
        "series,pool\ns0,a\n": "no row for the series 's1'",
        "series,pool\ns0,a\ns0,b\n": "line 3: 's0' is in two places",
        "series,job\ns0,a\n": "needs a column 'pool' or 'group'",
    }.items():
        groups.write_text(text)
        assert message in backtest(tmp_path, content, *flags)[1]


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
    assert score["f1"] >= 0.91
    assert score["false_per_1000_nights"] <= 0.5
    assert score["median_delay"] <= 3
    assert score["exact_share"] >= 0.85
    assert min(score["recall_by_kind"][kind] for kind in ("step_10", "step_20")) >= 0.97


@pytest.mark.full
def test_the_scores_on_real_pools(tmp_path):
    corpus = shared("detection/pools")
    for name in ("steady", "injected"):
        folder = corpus / name
        files = ("--directions", folder / "directions.csv", "--groups", folder / "groups.csv.gz")
        cli("backtest", folder / "series.csv.gz", *files, "--out", tmp_path / name)
    scoring = [sys.executable, corpus.parent / "score_pools.py", corpus]
    score = json.loads(
        subprocess.check_output([*scoring, tmp_path / "steady", tmp_path / "injected"])
    )
    assert score["false_incidents_per_100_nights"] <= 1.6
    assert score["events_found_pct"] >= 77
    assert score["median_delay"] <= 2
