"""The `command` benchmark, on real programs."""

import json
import logging
import re
import shutil
import sys

import psutil
import pytest

from raiden_perf.benchmarks.command import CommandCase
from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.cases import Case
from raiden_perf.model.suites import expand
from raiden_perf.testing.engines import run_case
from raiden_perf.timing import programs
from tests.support.needs import missing
from tests.support.pipeline import is_alive

FIGURE = '{"name": "read", "value": 2, "unit": "GB/s"}'
PRINTS = ["echo", FIGURE]
SERVES_ONE = """
import socket, sys
with socket.create_server((sys.argv[1], int(sys.argv[2]))) as server:
    server.accept()[0].sendall(sys.argv[3].encode())
"""
ASKS_ONCE = """
import socket, sys
print(socket.create_connection((sys.argv[1], int(sys.argv[2]))).makefile().read())
"""


def python(code, *arguments):
    return ["{python}", "-S", "-c", code, *arguments]


def shell(script):
    return ["sh", "-c", script]


def run(**fields):
    return run_case(CommandCase(name="test", **fields))


def figures(**fields):
    return [(r.metric, r.status, r.value, r.unit, r.better) for r in run(**fields)]


def failure(**fields):
    [result] = run(**fields)
    assert (result.status, result.value, result.metric) == ("failed", None, "*")
    return result.reason


@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_one_side_alone_gives_its_figure_unverified(role):
    case = CommandCase(name="test", **{role: PRINTS})
    [result] = run_case(case)
    assert (result.value, result.unit, result.role, result.link) == (2e9, "B/s", role, "")
    assert (result.status, result.verified, result.uses_build) == ("ok", False, False)
    assert (result.subject.name, result.subject.origin) == ("echo", shutil.which("echo"))
    assert case.owns(result.slot)


@pytest.mark.parametrize(("listener", "caller"), [("receiver", "sender"), ("sender", "receiver")])
def test_the_listener_is_ready_first_and_keeps_its_one_connection(listener, caller):
    slow_start = "import time; time.sleep(0.3)\n" + SERVES_ONE
    sides = {
        listener: python(slow_start, "{address}", "{port}", FIGURE),
        caller: python(ASKS_ONCE, "{peer}", "{port}"),
    }
    [result] = run(listener=listener, **sides)
    assert (result.value, result.role, result.link) == (2e9, "pair", "loopback")


@pytest.mark.full
def test_the_real_iperf3_runs():
    if not shutil.which("iperf3"):
        missing("iperf3")
    results = run(
        receiver=["iperf3", "--server", "--one-off", "--bind", "{address}", "--port", "{port}"],
        sender=["iperf3", "--client", "{peer}", "--port", "{port}", "--bytes", "8M", "--json"],
    )
    assert {r.metric: r.status for r in results} == {
        "received_bandwidth": "ok",
        "sent_bandwidth": "ok",
    }
    assert results[0].subject.version.startswith("iperf 3")


def test_a_server_that_stays_is_ended_and_is_no_failure(tmp_path):
    stays = f"import os; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))\n"
    stays += SERVES_ONE + "    server.accept()"
    [result] = run(
        receiver=python(stays, "{address}", "{port}", FIGURE),
        sender=python(ASKS_ONCE, "{peer}", "{port}"),
    )
    assert result.status == "ok"
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_named_file_is_read_and_repetitions_give_their_median():
    rows = [
        {"name": "get", "iterations": 1, "real_time": ms, "time_unit": "ms"} for ms in (1, 9, 2)
    ]
    text = json.dumps({"context": {}, "benchmarks": rows})
    writes = python("import sys; open('out.json', 'w').write(sys.argv[1]); print('done')", text)
    [(_, status, value, unit, better), *_] = figures(sender=writes, output="out.json")
    assert (status, value, unit, better) == ("ok", pytest.approx(0.002), "s", "lower")


def test_yesterdays_file_is_not_read(tmp_path):
    (tmp_path / "out.json").write_text(FIGURE)
    assert "did not write" in failure(sender=["true"], output=str(tmp_path / "out.json"))


def test_benchers_latency_is_in_nanoseconds():
    printed = json.dumps({"get": {"latency": {"value": 1500}}})
    assert figures(sender=["echo", printed]) == [
        ("get/latency", "ok", pytest.approx(1.5e-6), "s", "lower")
    ]


def test_a_direction_is_asked_for_in_the_suites_words():
    prints = ["echo", '{"name": "score", "value": 7, "unit": "points"}']
    assert "`better`" in failure(sender=prints)
    assert [row[2:] for row in figures(sender=prints, better={"score": "higher"})] == [
        (7, "points", "higher")
    ]


def test_no_shell_reads_the_arguments(tmp_path):
    assert "no figure" in failure(sender=["echo", f"$(touch {tmp_path}/a);", ">", f"{tmp_path}/b"])
    assert not list(tmp_path.glob("[ab]"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sender": shell(f"echo '{FIGURE}'; echo oops >&2; exit 4")}, "status 4; .*oops"),
        ({"sender": shell("kill -SEGV $$")}, "killed by signal 11"),
        ({"sender": ["true"]}, "gave no figure"),
        ({"sender": ["echo", f"{FIGURE}\n{FIGURE.replace('2', '3')}"]}, "has another value"),
        ({"sender": ["echo", "all went well"]}, "gave no figure"),
        ({"sender": ["no-such-program"]}, "cannot run no-such-program"),
        ({"sender": ["sleep", "600"], "time_limit_s": 0.1}, r"did not end in 0\.1 s"),
        (
            {"sender": PRINTS, "receiver": ["true"]},
            "on the receiver: true ended before it listened",
        ),
        ({"sender": PRINTS, "receiver": ["sleep", "600"], "time_limit_s": 0.1}, "did not listen"),
        (
            {"sender": ["sleep", "600"], "receiver": ["false"], "listener": "neither"},
            "^on the receiver: false exited with status 1$",
        ),
        (
            {
                "sender": python(ASKS_ONCE, "{peer}", "{port}"),
                "receiver": python(SERVES_ONE + "sys.exit(5)", "{address}", "{port}", FIGURE),
            },
            "on the receiver: .* status 5",
        ),
    ],
)
def test_what_goes_wrong_on_either_side_fails_the_case(fields, cause):
    assert re.search(cause, failure(**fields))


def test_endless_output_is_stopped(monkeypatch):
    monkeypatch.setattr(programs, "MAX_OUTPUT_BYTES", 2**20)
    assert "printed more than 1 MiB" in failure(sender=["yes"])


def test_no_process_is_left_and_the_log_is_kept(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    pids = tmp_path / "pids"
    leaves = f"sleep 600 & echo $! > {pids}; setsid sleep 600 & echo $! >> {pids}; echo why; exit 1"
    assert "status 1" in failure(sender=shell(leaves))
    assert "sh's stdout:\nwhy" in caplog.text
    for pid in map(int, pids.read_text().split()):
        assert not (psutil.pid_exists(pid) and is_alive(psutil.Process(pid)))


def test_a_changed_script_is_another_subject(tmp_path):
    script, subjects = tmp_path / "bench.py", []
    for comment in ("one", "one", "two"):
        script.write_text(f"print({FIGURE!r})  # {comment}")
        subjects += [result.subject for result in run(sender=["{python}", "-S", str(script)])]
    assert subjects[0] == subjects[1] != subjects[2]
    assert subjects[0].origin == str(script)


def test_a_changed_script_on_the_side_that_is_not_read_is_another_subject(tmp_path):
    script, digests = tmp_path / "server.py", set()
    for code in ("pass", "pass  # slower"):
        script.write_text(code)
        [result] = run(sender=PRINTS, receiver=["{python}", str(script)], listener="neither")
        digests.add(result.subject.digest)
    assert len(digests) == 2


def test_a_changed_package_that_is_run_by_name_is_another_subject(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    digests = set()
    for comment in ("", "  # slower"):
        (tmp_path / "our_bench.py").write_text(f"print({FIGURE!r}){comment}")
        digests.add(run(sender=["{python}", "-m", "our_bench"])[0].subject.digest)
    assert len(digests) == 2


def test_a_suites_list_is_one_command_and_the_case_survives_json():
    [case] = expand({"benchmark": "command", "name": "x", "sender": [sys.executable, "-V"]}, "")
    assert (case.label, case.sender) == ("command/x", (sys.executable, "-V"))
    assert parse(Case, json.loads(case.model_dump_json()), "") == case


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "x"}, "give sender, receiver or both"),
        ({"sender": ["true"]}, "name: Field required"),
        ({"name": "x", "sender": "iperf3 -s"}, "sender: .* not 'iperf3 -s'"),
        ({"name": "x", "sender": ["a", 3]}, "sender.1"),
        ({"name": "a/b", "sender": ["a"]}, "name: "),
        ({"name": "x", "sender": ["a"], "results_from": "receiver"}, "has no program"),
    ],
)
def test_a_bad_case_is_refused(fields, cause):
    with pytest.raises(UsageError, match=cause):
        expand({"benchmark": "command", **fields}, "here")
