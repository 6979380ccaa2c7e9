"""Real builds, real workers and real profilers: the top frame is where the sleep was planted."""

import json
import zipfile
from pathlib import Path

import pytest

from raiden_perf.providers.own_wheel import pack_own_wheel
from tests.support.cli import cli_process
from tests.support.needs import need_profilers
from tests.support.pipeline import configure
from tests.support.wheels import build_wheel, copy_checkout

pytestmark = [pytest.mark.full, pytest.mark.slow, pytest.mark.timeout(1200)]

SMALL = {"dtype": "fp32", "shape": [4, 32, 2, 8, 128], "num_layers": 2}


def top_frame(good, slow, case, folder, monkeypatch):
    need_profilers()
    configure(folder, monkeypatch, [case], extra={"builds": {"allow": [folder]}})
    flags = ("--build", slow, "--against", good, "--budget-s", 1, "--profile", "--json")
    done = cli_process("compare", *flags)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    document = json.loads(done.stdout)
    [profiles] = document["profiles"]
    assert profiles["problems"] == []
    top = profiles["series"][0]["top_frames"][0]
    assert top["frame"] in Path(document["flame_graphs"]).read_text()
    return top["frame"], top["member"]


def test_a_sleep_in_python(tmp_path, monkeypatch):
    def wheel(name, planted):
        own = pack_own_wheel()
        (tmp_path / name).mkdir()
        with zipfile.ZipFile(own) as old, zipfile.ZipFile(tmp_path / name / own.name, "w") as new:
            for file in old.namelist():
                content = old.read(file)
                if file == "raiden_perf/engines/native.py":
                    content = content.replace(
                        b"on_host, sizes = self._h2d_runs[buffer_set]", planted
                    )
                new.writestr(file, content)
        return new.filename

    line = b"on_host, sizes = self._h2d_runs[buffer_set]"
    builds = wheel("good", line), wheel("slow", line + b"; import time; time.sleep(0.02)")
    top = top_frame(*builds, {"benchmark": "dma", **SMALL}, tmp_path, monkeypatch)
    assert top[0] == "NativeDma.h2d (raiden_perf/engines/native.py)"


def test_a_sleep_in_a_native_thread_of_the_member_without_the_clock(tmp_path, monkeypatch):
    source = copy_checkout(tmp_path / "source")
    good = build_wheel(source, tmp_path / "good")
    path, copy = source / "native/src/device.cc", "  copier.copy({*cache_, blocks}, host);\n"
    sleep = "  std::this_thread::sleep_for(std::chrono::milliseconds(20));\n"
    path.write_text("#include <thread>\n" + path.read_text().replace(copy, sleep + copy))
    slow = build_wheel(source, tmp_path / "slow")
    case = {"benchmark": "d2d_read", "num_layers": 2, "num_blocks": 2, "framework": "numpy"}
    top = top_frame(good, slow, case, tmp_path, monkeypatch)
    assert top == ("raiden::CpuDevice::d2h (_native)", "sender")
