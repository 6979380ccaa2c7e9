import json
import random

from raiden_perf.providers.kubernetes import relay
from raiden_perf.providers.kubernetes.pod_log import read_pod_log


def test_a_log_cut_anywhere_gives_whole_files_or_none(capsysbinary):
    rng = random.Random(5)
    files = {f"results/{n}.json": rng.randbytes(rng.choice([0, 9, 9000, 30000])) for n in range(9)}
    relay.emit(began=True)
    for name, data in files.items():
        relay.emit_file(name, data)
    log = capsysbinary.readouterr().out
    assert max(map(len, log.splitlines())) < 16 * 1024
    assert read_pod_log(log).files == {**files, "worker.log": b""}
    for _ in range(100):
        start, end = sorted(rng.randrange(len(log)) for _ in range(2))
        read = read_pod_log(log[start:end]).files
        assert all(files[name] == data for name, data in read.items() if name in files)


def test_a_rotated_log_does_not_replace_the_beginning(capsysbinary):
    relay.emit_file("progress.json", b"{}")
    files = read_pod_log(b"later\n" + capsysbinary.readouterr().out).files
    assert files == {"progress.json": b"{}", "worker-end.log": b"later\n"}


def test_a_talkative_worker_cannot_push_its_results_out_of_the_log(tmp_path, capsysbinary):
    (tmp_path / "worker.log").write_bytes(b"chatter\n" * 2_000_000 + b"last words")
    forwarder = relay.Relay(tmp_path, heartbeat_s=3600)
    relay.emit(began=True)
    for heartbeat in range(100):
        (tmp_path / "progress.json").write_text(json.dumps({"heartbeat": heartbeat, "state": "x"}))
        forwarder.forward(final=heartbeat == 99)
    log = capsysbinary.readouterr().out
    assert len(log) < 3 << 20
    assert log.count(b"progress.json") == 2
    files = read_pod_log(log).files
    assert json.loads(files["progress.json"])["heartbeat"] == 99
    assert b"bytes of the log are left out" in files["worker.log"]
    assert files["worker.log"].endswith(b"last words\n")
