import json

import numpy as np
import pytest
from scipy import stats

from raiden_perf.cli.bench_sweep import print_ranking
from raiden_perf.errors import UsageError
from raiden_perf.stats.ranking import ROUNDS, rank
from tests.support.cli import cli

READ = ("bench", "d2d-read", "--model=qwen2.5-0.5b", "--tokens=32", "--budget-s=0.01")


def test_the_interval_is_students():
    values = [3.0, 3.3, 2.9, 3.1, 3.6]
    logs = np.log(values)
    expected = stats.t.interval(0.95, ROUNDS - 1, logs.mean(), stats.sem(logs))
    assert rank([values], higher_is_better=True)[0].interval == pytest.approx(np.exp(expected))


def test_equal_settings_are_seldom_told_apart_and_a_real_gap_is_despite_drift():
    random, wrongly, rightly = np.random.default_rng(0), 0, 0
    for _ in range(400):
        drift = random.lognormal(0, 0.3, ROUNDS)
        values = drift * random.lognormal(0, 0.02, (5, ROUNDS)) * [[1], [1], [1], [1], [0.8]]
        *equal, last = rank(values.tolist(), higher_is_better=True)
        wrongly += not all(each.like_best for each in equal)
        rightly += (last.setting, last.like_best) == (4, False)
    assert (wrongly < 20, rightly > 380) == (True, True)


def test_lower_is_better_for_a_latency():
    assert [e.setting for e in rank([[2] * 5, [1] * 5], higher_is_better=False)] == [1, 0]


@pytest.mark.full
def test_lists_are_ranked():
    done = cli(*READ, "--parallelism=1,2", "--page-tokens=16,32", "--iterations=5", "--json")
    document = json.loads(done.stdout)
    ranking = document["ranking"]
    assert sorted(tuple(row["settings"].items()) for row in ranking) == [
        (("parallelism", streams), ("page_tokens", page)) for streams in (1, 2) for page in (16, 32)
    ]
    assert [row["value"] for row in ranking] == sorted((r["value"] for r in ranking), reverse=True)
    medians = {row["case_name"]: np.median(row["rounds"]) for row in ranking}
    assert {result["case_name"]: result["value"] for result in document["results"]} == medians


def test_the_table_says_which_is_best_and_which_cannot_be_told_from_it(capsys):
    rows = [(2, 4e9, True), (4, 3.9e9, True), (1, 2e9, False)]
    print_ranking(
        [
            {"settings": {"num_slots": slots}, "metric": "bandwidth", "unit": "B/s", "value": rate}
            | {"interval": [0.9 * rate, 1.1 * rate], "like_best": like_best}
            for slots, rate, like_best in rows
        ]
    )
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "num_slots bandwidth 95% interval of best",
        "2 4.00 GB/s 3.60 GB/s to 4.40 GB/s 100% best",
        "4 3.90 GB/s 3.51 GB/s to 4.29 GB/s 98% cannot tell",
        "1 2.00 GB/s 1.80 GB/s to 2.20 GB/s 50% worse",
        "1 setting cannot be told from the best; raise --budget-s",
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--parallelism=1,,2"], "--parallelism takes a number or several"),
        (["--parallelism=1,99"], "less than or equal to 64"),
        (["--num-slots=1,2,3,4,5,6,7,8,9", "--parallelism=1,2,3,4,5,6,7,8"], "72 settings"),
    ],
)
def test_a_bad_list_is_refused(flags, cause):
    done = cli(*READ, *flags)
    assert (done.returncode, cause in " ".join(done.stderr.split())) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("h2h --block-size 160", "320 KiB: 32 layers of 64 blocks of 160 B"),
        ("d2d-read --block-size 160 --num-blocks 1", "160 MiB: 8 layers of 1 block of 20 MiB"),
        ("h2h --block-size 512 --tp-sender 2", "blocks of 512 B, 1 KiB apart on the receiver"),
    ],
)
def test_the_bytes_that_the_flags_mean_are_said_before_any_work(flags, size, monkeypatch):
    def refuse(*_, **__):
        raise UsageError("no room")

    monkeypatch.setattr("raiden_perf.cli.bench.run_by_hand", refuse)
    assert size in cli("bench", *flags.split()).stderr.splitlines()[0]
