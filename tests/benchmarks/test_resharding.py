import json
import os

import numpy as np
import pytest

from raiden_perf.errors import UsageError
from raiden_perf.model.suites import expand
from raiden_perf.timing.transfers import block_orders
from tests.support.cli import cli_process

LLAMA = {"benchmark": "d2d_read", "framework": "numpy", "model": "llama-3-8b", "tokens": 40}


def case(**fields):
    [only] = expand(LLAMA | fields, "the test")
    return only


@pytest.mark.parametrize("benchmark", ["d2d_read", "h2h"])
@pytest.mark.parametrize(
    ("ranks", "piece_bytes", "strides"),
    [
        ((4, 8), 512, (2, 1)),
        ((4, 1), 1024, (1, 4)),
        ((4, 32), 512, (2, 1)),
        ((2, 2), 32768, (1, 1)),
    ],
)
def test_a_piece_is_the_heads_that_both_ranks_hold(benchmark, ranks, piece_bytes, strides):
    framework = "numpy" if benchmark == "d2d_read" else None
    sizes = {"tp_sender": ranks[0], "tp_receiver": ranks[1], "page_tokens": 16}
    own = case(benchmark=benchmark, framework=framework, **sizes)
    assert (own.block_bytes, own.strides) == (piece_bytes, strides)
    assert own.payload_bytes == 32 * 48 * 4096 // min(max(ranks), 8)


def test_scattering_keeps_a_pages_pieces_together_and_apart_by_the_stride():
    own = case(tp_sender=4, tp_receiver=8, page_tokens=4, scatter=True)
    sources, destinations = (order.reshape(10, 4) for order in block_orders(own))
    assert ((np.diff(sources) == 2).all(), (np.diff(destinations) == 1).all()) == (True, True)
    assert sorted(sources.ravel()) == list(range(0, 80, 2)) != list(sources.ravel())
    assert own.name == "bf16-40x1x2x128-L32-P1-S2-TP4to8-page4-scatter-llama-3-8b@40"


def test_a_case_without_these_flags_is_written_as_before():
    assert case().model_dump().keys().isdisjoint({"tp_sender", "tp_receiver", "page_tokens"})
    assert case(page_tokens=16).shape == (3, 16, 8, 2, 128)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (LLAMA | {"tp_sender": 3}, "tp_sender 3 cannot share the 8 KV heads of llama-3-8b"),
        (LLAMA | {"page_tokens": 0}, "page_tokens"),
        (LLAMA | {"tp_receiver": 0}, "tp_receiver"),
        ({"benchmark": "h2h", "tp_sender": 2, "tp_receiver": 3}, "3 is no multiple of 2"),
        ({"benchmark": "h2h", "page_tokens": 16}, "page_tokens needs model"),
        ({"benchmark": "h2h", "tp_sender": 2, "page_tokens": 5}, "not whole pages of 5"),
        ({"benchmark": "h2h", "tp_sender": 1024, "num_blocks": 2**20}, "at most"),
    ],
)
def test_bad_input_is_refused_with_its_cause(fields, cause):
    with pytest.raises(UsageError, match=cause):
        expand(fields, "the test")


@pytest.mark.full
def test_a_name_on_the_hub_is_read_through_its_cache(tmp_path):
    commit, repository = "a" * 40, tmp_path / "models--someone--Tiny-1B"
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    config = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 64}
    (repository / "snapshots" / commit / "config.json").write_text(json.dumps(config))
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    known, unknown = (
        cli_process("bench", "h2h", "--model", name, "--tokens=128", "--dry-run", "--json", env=env)
        for name in ("someone/Tiny-1B", "someone/Other")
    )
    assert json.loads(known.stdout)[0]["label"].startswith("h2h/32KiBx1-L3-P1-Tiny-1B@128")
    assert (unknown.returncode, "set $HF_TOKEN" in " ".join(unknown.stderr.split())) == (2, True)


def test_a_missing_file_is_not_looked_for_on_the_hub(monkeypatch):
    monkeypatch.setattr("raiden_perf.model.serving.fetch_config", pytest.fail)
    for path in ("models/config.json", "./models/llama", "a/b/c"):
        with pytest.raises(UsageError, match=r"neither a config\.json"):
            case(model=path)
