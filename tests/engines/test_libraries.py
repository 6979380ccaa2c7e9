"""What the engines nixl, mooncake and gloo do without their libraries."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from raiden_perf.coordination.nics import DataLink, Nic
from raiden_perf.engines import Unsupported, engine_type, load_engine
from raiden_perf.engines.channel import Channel
from raiden_perf.errors import RunError
from tests.support.cli import cli

ENGINES = ("nixl", "mooncake", "gloo")
LOOPBACK = Nic(name="lo", address="127.0.0.1", prefix_length=8)
LINK = DataLink(LOOPBACK, LOOPBACK, pinned=False)


def test_loading_an_engine_loads_no_library():
    script = f"""
import sys
from raiden_perf.engines import load_engine
modules = [module for name in {ENGINES} for module in load_engine(name).modules]
print([module for module in modules if module in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("engine", ENGINES)
def test_a_missing_library_is_one_line_that_says_how_to_install_it(engine, monkeypatch):
    for module in engine_type(engine).modules:
        monkeypatch.setitem(sys.modules, module, None)
    done = cli("bench", "h2h", "--engine", engine, "--num_layers=1", "--num_blocks=1")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (3, "", 1)
    assert f"the engine {engine} is not installed: run `pip install" in done.stderr


def test_a_library_that_does_not_load_says_why_and_what_it_needs(tmp_path, monkeypatch):
    (tmp_path / "unloadable.py").write_text("raise ImportError('libibverbs.so.1: no such file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(engine_type("mooncake"), "modules", ("unloadable",))
    with pytest.raises(RunError, match=r"libibverbs\.so\.1: no such file.*apt-get install"):
        load_engine("mooncake").load("engine")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("name", "platform"), [("tpu", "tpu"), ("cuda", "gpu"), ("xla", "cpu")])
def test_memory_that_no_pointer_reaches_is_unsupported(engine, name, platform):
    with pytest.raises(Unsupported, match="only host memory"):
        load_engine(engine).require(SimpleNamespace(name=name, platform=platform))


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ("nixl", {"backend": "../plugin"}),
        ("nixl", {"backend": "OBJ"}),
        ("nixl", {"transports": "tcp,MODULE_DIR=/tmp"}),
        ("nixl", {"transports": ""}),
        ("nixl", {"devices": "lo\n"}),
        ("nixl", {"devices": "/dev/null"}),
        ("nixl", {"backend": "LIBFABRIC", "transports": "rc"}),
        ("nixl", {"UCX_MODULE_DIR": "/tmp"}),
        ("mooncake", {"protocol": "nvmeof"}),
        ("mooncake", {"devices": "mlx5_0"}),
        ("mooncake", {"protocol": "rdma", "devices": "mlx5_0 mlx5_1"}),
        ("mooncake", {"verb": "delete"}),
        ("gloo", {"verb": "read"}),
    ],
)
def test_an_option_is_only_ever_a_known_word_or_a_devices_name(engine, options):
    with pytest.raises(ValidationError):
        load_engine(engine, options)


def test_an_rdma_fleets_options_are_taken():
    options = {"transports": "rc,ud", "devices": "mlx5_0:1,mlx5_1:1", "verb": "write"}
    assert load_engine("nixl", options).options.model_dump(exclude_defaults=True) == options
    options = {"protocol": "rdma", "devices": "mlx5_0,mlx5_1"}
    assert load_engine("mooncake", options).options.model_dump(exclude_defaults=True) == options


def test_the_channel_turns_a_stranger_away_and_waits_on_for_its_peer():
    with (
        closing(Channel(LINK, 60, listens=True)) as listener,
        closing(Channel(LINK, 60, listens=False)) as caller,
        ThreadPoolExecutor() as pool,
    ):
        invitation = listener.invitation()
        accepted = pool.submit(listener.connect, b"")
        port = int.from_bytes(invitation[:2], "little")
        with socket.create_connection((LOOPBACK.address, port)) as stranger:
            stranger.sendall(bytes(16))
            assert stranger.recv(1) == b""
        caller.connect(invitation)
        accepted.result()
        messages = [b"", bytes(range(256)) * 2**14, b"last"]
        pool.submit(lambda: [caller.send(message) for message in messages])
        assert [listener.receive() for _ in messages] == messages
        caller.close()
        with pytest.raises(ConnectionError):
            listener.receive()


def test_the_channel_does_not_wait_for_ever_for_a_caller():
    with closing(Channel(LINK, 0.05, listens=True)) as listener:
        listener.invitation()
        with pytest.raises(TimeoutError):
            listener.connect(b"")
