"""Input past a stated limit is refused in one line, with little memory."""

import os
import subprocess

import pytest

from raiden_perf.model import user_files
from tests.support.cli import cli, cli_capped
from tests.support.importing import write

DIGITS = "9" * 5000
COMMANDS = {
    "config": ("backtest", "--config"),
    "suite": ("bench", "h2h", "--dry-run", "--suite"),
    "model": ("bench", "h2h", "--dry-run", "--tokens=128", "--model"),
}


def refusal(done):
    assert (done.returncode, done.stdout) == (2, ""), done.stderr[-500:]
    [line] = done.stderr.splitlines()
    assert len(line) < 5000
    return line


@pytest.mark.parametrize("kind", ["config", "suite"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = " + "[" * 100_000, "nested more than 64"),
        ("a = " + "[" * 70 + "]" * 70, "nested more than 64"),
        ("a = " + "{b = " * 100_000, "nested more than 64"),
        ("a" + ".a" * 5000 + " = 1", "nested more than 64"),
        ("[a" + """ . "b,\\"".'c'""" * 2500 + "]", "nested more than 64"),
        (f"a = {DIGITS}", "more than 100 digits"),
        (f"a = 0x{DIGITS}", "more than 100 digits"),
        (f"a = [-{DIGITS[:400]}]", "more than 100 digits"),
    ],
    ids=lambda value: value[:12],
)
def test_toml_past_a_limit(tmp_path, kind, text, cause):
    line = refusal(cli(*COMMANDS[kind], write(tmp_path / "big.toml", text)))
    assert "big.toml" in line
    assert cause in line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000, "nested more than 64"),
        ('{"a":' * 70 + "1" + "}" * 70, "nested more than 64"),
        (f'{{"num_hidden_layers": {DIGITS}}}', "more than 100 digits"),
    ],
    ids=lambda value: value[:12],
)
def test_a_models_json_past_a_limit(tmp_path, text, cause):
    assert cause in refusal(cli(*COMMANDS["model"], write(tmp_path / "config.json", text)))


@pytest.mark.parametrize("kind", ["suite", "model"])
@pytest.mark.parametrize("name", ["x" * 5000, "~no-such-user/a.toml"], ids=["long", "user"])
def test_a_name_that_no_file_can_have(kind, name):
    assert name[:20] in refusal(cli(*COMMANDS[kind], name))


@pytest.mark.full
def test_a_suite_of_many_large_tables(tmp_path):
    sizes = list(range(1, 101))
    table = f'[[cases]]\nbenchmark = "h2h"\nnum_layers = {sizes}\nnum_blocks = {sizes}\n'
    text = "".join(f"{table}block_size = {size * 4096}\n" for size in sizes)
    done = cli_capped(*COMMANDS["suite"], write(tmp_path / "many.toml", text))
    assert "make 1,000,000 cases, and a suite may have 50,000" in refusal(done)


@pytest.mark.parametrize(
    "words",
    [
        ("bench", "h2h", "--dry-run", "--num-layers", DIGITS),
        ("bench", "dma", "--dry-run", "--shape", f"1,{DIGITS}"),
        ("bench", "h2h", "--dry-run", "--peer", f"127.0.0.1:{DIGITS}"),
        ("bench", "h2h", "--dry-run", "--tokens", "_".join(DIGITS)),
        ("alerts", "mute", "1", "--for", f"{DIGITS}d"),
        ("alerts", "show", DIGITS),
    ],
    ids=lambda words: words[-2],
)
def test_a_flag_with_too_many_digits(words):
    assert refusal(cli(*words)) == f"error: {words[-2]}: a number has more than 100 digits"


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_pipe_that_gives_nothing(tmp_path, monkeypatch, kind):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "a pipe that nothing writes to" in refusal(cli(*COMMANDS[kind], pipe))
    monkeypatch.setattr(user_files, "PIPE_TIMEOUT_S", 0.01)
    with pipe.open("r+b", buffering=0):
        assert "a pipe that did not end" in refusal(cli(*COMMANDS[kind], pipe))


def test_another_programs_output_is_still_read():
    with subprocess.Popen(["echo", "a = 1"], stdout=subprocess.PIPE) as program:
        assert user_files.read_toml(f"/dev/fd/{program.stdout.fileno()}") == {"a": 1}


@pytest.fixture(scope="module")
def empty_objects(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "objects.json"
    with path.open("wb") as file:
        file.writelines([b"[", *[b"{}," * 2**20] * 64, b"{}]"])
    yield path
    path.unlink()


@pytest.mark.full
@pytest.mark.parametrize("kind", COMMANDS)
def test_an_endless_file(kind):
    assert "/dev/zero: it is larger than 4 MiB" in refusal(cli_capped(*COMMANDS[kind], "/dev/zero"))


@pytest.mark.full
def test_a_file_of_empty_objects(empty_objects):
    assert "more than 4,000,000 objects" in refusal(cli_capped("import", empty_objects))
    assert "more than 10000 columns" in refusal(cli_capped("backtest", empty_objects))


@pytest.mark.full
@pytest.mark.parametrize(("flags", "row"), [((), "\n2000x"), (("--json",), '"a": "2000x')])
def test_an_endless_result_is_streamed(store, tmp_path, flags, row):
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
    with (
        (tmp_path / "out").open("w") as out,
        subprocess.Popen(["head", "-c", "3000000"], stdin=subprocess.PIPE, stdout=out) as head,
    ):
        query = f"{numbers} SELECT i || '{'x' * 1000}' AS a FROM n"
        done = cli_capped("sql", query, *flags, memory_mib=256, stdout=head.stdin)
    assert (done.returncode, done.stderr) == (3, "")
    assert row in (tmp_path / "out").read_text()


def test_an_endless_query_or_value(sqlite_store, monkeypatch):
    assert "larger than 16 MiB" in refusal(cli("sql", "SELECT zeroblob(900000000)"))
    with open("/dev/zero") as zeros:  # noqa: PTH123
        monkeypatch.setattr("sys.stdin", zeros)
        assert "more than 1,000,000 characters" in refusal(cli("sql", "-"))
