"""Users' text cannot drive a terminal, reorder a line or become markup."""

import html
import os
import random

import pytest

from raiden_perf.cli.common import stdout
from raiden_perf.model.words import printable
from raiden_perf.report.text import markdown_text, one_line
from tests.support.cli import cli, cli_process
from tests.support.importing import write

UNSAFE = "\x1b\x9b\x07\r\u202e\u2066\u200f\u2028\U000e0041"
NAME = "a\x1b[2J\u202eb"
SPELLED = r"a\x1b[2J\u202eb"


@pytest.mark.parametrize(
    "words",
    [[NAME], ["import", NAME], ["check", f"--{NAME}"], ["backtest", "--config", NAME]],
    ids=ascii,
)
def test_an_error_spells_out_what_is_unprintable(words):
    done = cli(*words)
    assert done.returncode == 2
    assert done.stderr.removesuffix("\n").isprintable()
    assert r"\u202eb" in done.stderr


def test_the_console_keeps_lines_and_nothing_else(capsys):
    stdout.print(f"{NAME}\nnext")
    assert capsys.readouterr().out == f"{SPELLED}\nnext\n"


def test_an_error_that_quotes_a_huge_input_keeps_its_ends(tmp_path):
    error = cli("backtest", "--config", write(tmp_path / "c.toml", "k" * 50_000 + "= 1")).stderr
    assert len(error) < 5000
    assert "c.toml: unknown key" in error
    assert "choose from" in error


def test_any_text_becomes_harmless():
    chance = random.Random(0)
    pieces = [*UNSAFE, *"\n\t *_`[]<>|@#&\\aé缎", "https://", "www."]
    for _ in range(500):
        text = "".join(chance.choices(pieces, k=12))
        assert printable(text).isprintable()
        assert one_line(text).isprintable()
        markdown = markdown_text(text)
        assert not any(each in markdown for each in (*"*_`[]<>|@\\", "://", "www."))
        assert html.unescape(markdown) == one_line(text)


def test_ordinary_text_is_left_as_it_is():
    text = "Größe 缎 👨\u200d🔬 1.5× (µs)"
    assert printable(text) == one_line(text) == markdown_text(text) == text


@pytest.mark.full
def test_a_terminal_without_unicode_gets_the_figure(tmp_path):
    path = write(tmp_path / "a.json", {"name": "a", "value": 250, "unit": "us"})
    done = cli_process("import", path, "--dry-run", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, r"250 \xb5s" in done.stdout) == (0, True)
