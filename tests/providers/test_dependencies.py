"""What a build requires, on a host whose index is a folder."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

from raiden_perf.providers.agent import installs
from raiden_perf.providers.agent.files import AgentError, BuildFaultError
from raiden_perf.providers.install_plan import plan_install
from tests.support.probe import wheel_build

SHOW = "import helper; print(helper.VERSION)"
full = pytest.mark.full


class Host:
    def __init__(self, folder):
        self.folder, self.index, self.work_dir = folder, folder / "index", folder / "work"
        self.index.mkdir()
        self.env = {
            "PATH": os.defpath,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.index),
        }

    def offer(self, name, version, **declared):
        wheel_build(self.index, version, name, {f"{name}.py": f"VERSION = '{version}'"}, **declared)

    def install(self, version="1", dependencies="install", python=sys.executable, **declared):
        script = f"#!python\n{SHOW}\n"
        files = {"engine.py": "", f"engine-{version}.data/scripts/engine": script}
        needs = declared.pop("needs_python", "")
        build = wheel_build(self.folder, version, "engine", files, python=needs, **declared)
        plan = plan_install(build, python, install_worker=False, dependencies=dependencies)
        uploaded = installs.wheel_path(self.work_dir, plan["build"])
        uploaded.parent.mkdir(parents=True, exist_ok=True)
        os.rename(build.source, uploaded)  # noqa: PTH104
        return installs.install(self.work_dir, plan, self.env)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def output(*command):
    return subprocess.check_output(command, text=True).strip()


@full
def test_each_build_gets_its_own_dependencies_and_the_pools_python_none(host):
    host.offer("helper", "1")
    host.offer("helper", "2")
    host.offer("middle", "1", requires=["helper<2"])
    optional = ["absent; extra == 'gpu'", "absent; python_version < '3'"]
    old, [folder] = host.install("1", requires=["middle", "numpy", *optional])
    new, _ = host.install("2", requires=["helper>=2"])
    assert (output(old, "-c", SHOW), output(new, "-c", SHOW)) == ("1", "2")
    # The build's own programs see them too.
    assert output("sh", "-c", f"$(head -n 1 {folder}/bin/engine | cut -c 3-) -c '{SHOW}'") == "1"
    assert subprocess.run([sys.executable, "-c", SHOW], capture_output=True).returncode
    assert host.install("3", requires=["helper>=2"])[0] == new


@full
def test_a_pinned_version_takes_the_place_of_the_pools(host):
    host.offer("iniconfig", "0.0.1")
    python, _ = host.install(requires=["iniconfig==0.0.1"])
    show = "import iniconfig as i, importlib.metadata as m; print(i.VERSION, m.version(i.__name__))"
    assert output(python, "-c", show) == "0.0.1 0.0.1"
    assert metadata.version("iniconfig") != "0.0.1"


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"requires": ["helper==3"]}, "dependency cannot be had: .*helper==3"),
        pytest.param({"requires": ["numpy==1"]}, r"numpy==1 and numpy>=2\.0", marks=full),
        pytest.param(
            {"requires": ["absent"], "needs_python": ">=4"}, "different Python.*>=4", marks=full
        ),
        pytest.param(
            {"requires": ["helper"], "dependencies": "check"}, "is unmet: .*helper", marks=full
        ),
    ],
    ids=["absent", "breaks the worker", "another python", "not to be installed"],
)
def test_a_requirement_that_cannot_be_met_is_refused_by_name(host, declared, cause):
    host.offer("helper", "1")
    host.offer("numpy", "1")
    with pytest.raises(BuildFaultError, match=cause):
        host.install(**declared)
    assert not list(host.work_dir.glob("builds/*/.installed"))


@full
@pytest.mark.parametrize(("mode", "required"), [("check", "numpy"), ("ignore", "absent")])
def test_a_pool_may_keep_to_its_own_packages(host, mode, required):
    _, [folder] = host.install(dependencies=mode, requires=[required])
    assert (folder / "engine.py").exists()


def test_a_python_that_is_too_old_for_the_worker_is_named(host, monkeypatch):
    monkeypatch.setattr(installs, "OLDEST_PYTHON", (3, 99))
    with pytest.raises(AgentError, match=r"is Python 3\.\d+; name a `python` of") as raised:
        host.install()
    assert not isinstance(raised.value, BuildFaultError)
