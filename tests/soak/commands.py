"""What the soaks share: real wheels, a site, and whole commands with their times."""

import json
import os
import time
from pathlib import Path

import tests.conftest  # noqa: F401 (keeps the frameworks away from the cloud's metadata server)
from tests.support.cli import cli_process
from tests.support.pipeline import toml
from tests.support.wheels import build_wheel, copy_checkout, slow_down_h2d

#: Both directions on both sides: four series.
DMA_CASE = {
    "benchmark": "dma",
    "dtype": "fp32",
    "shape": [32, 32, 2, 8, 128],
    "num_layers": 4,
    "baselines": False,
}


def wheel_at_speed(folder, speed):
    """Of this checkout, with its H2D copy at a share of its speed. It is built once."""
    source, own = folder / "source", folder / "builds" / f"{speed:g}"
    if not own.exists():
        device = Path("native/src/device.cc")
        if not source.exists():
            copy_checkout(source)
        original = (source / device).read_text()
        if speed != 1:
            slow_down_h2d(source, speed)
        build_wheel(source, own)
        (source / device).write_text(original)
    return next(own.glob("*.whl"))


def site(folder, cases, allow=(), **pool):
    """The variables of a deployment with one local pool."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "suite.toml").write_text(toml({"cases": cases}))
    pools = {"local": {"frameworks": ["numpy"], "suite": "suite.toml", **pool}}
    allowed = {"allow": list(map(str, allow))}
    (folder / "config.toml").write_text(toml({"pools": pools, "builds": allowed}))
    own = {"RAIDEN_PERF_HOME": folder / "home", "RAIDEN_PERF_CONFIG": folder / "config.toml"}
    return os.environ | {name: str(path) for name, path in own.items()}


def timed(env, *words):
    """A command's JSON, if it prints any, and its seconds."""
    started_s = time.monotonic()
    done = cli_process(*words, env=env, cwd=Path(env["RAIDEN_PERF_CONFIG"]).parent)
    took_s = time.monotonic() - started_s
    assert done.returncode in (0, 1) or done.stdout.startswith("{"), done.stdout + done.stderr
    return json.loads(done.stdout) if "--json" in words else None, took_s
