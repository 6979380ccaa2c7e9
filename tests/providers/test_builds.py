import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from raiden_perf.errors import BuildError, RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.providers.agent import installs
from raiden_perf.providers.install_plan import SITECUSTOMIZE_FILE
from tests.support.probe import Driver, probe_files, wheel_build, write_files

#: A build backend with no requirements, so that a git build needs no index.
BACKEND = """
import pathlib, shutil

def build_wheel(wheel_directory, *_, **__):
    (wheel,) = pathlib.Path().glob("*.whl")
    shutil.copy(wheel, wheel_directory)
    return wheel.name
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
#: What an editable install's .pth file does.
REDIRECT = """
import importlib.util, sys
class Editable:
    def find_spec(name, path=None, target=None):
        if name == "raiden_perf":
            return importlib.util.spec_from_file_location(name, {init!r})
sys.meta_path.insert(0, Editable)
"""


def installed(driver):
    return sorted(path.name for path in (driver.site.work_dirs[0] / "builds").glob("*/.installed"))


def make_environment(folder, files):
    venv.create(folder)
    write_files(Path(sysconfig.get_path("purelib", vars={"base": folder})), files)
    return folder / "bin/python"


def test_wheels_take_turns_and_each_is_installed_once(local, tmp_path):
    old, new = wheel_build(tmp_path, "1.0"), wheel_build(tmp_path, "2.0")
    local.prepare(old)
    assert local.run("ok-1", old)["version"] == "1.0"
    assert local.run("ok-2", new)["version"] == "2.0"
    assert "Successfully installed" in (local.fetch("ok-2") / "worker.log").read_text()

    Path(new.source).unlink()
    assert local.run("ok-3", new)["version"] == "2.0"
    assert (local.fetch("ok-3") / "worker.log").read_text() == "probe sender started\n"
    record = json.loads((local.fetch("ok-3") / "build.json").read_text())
    assert (record["build"], record["packages"]) == (new.id, {"raiden_perf": "2.0"})


def test_a_build_beats_an_editable_install_in_any_process(tmp_path):
    checkout = write_files(tmp_path / "checkout", probe_files("checkout"))
    redirect = REDIRECT.format(init=str(checkout / "raiden_perf/__init__.py"))
    python = make_environment(
        tmp_path / "env", {"redirect.py": redirect, "e.pth": "import redirect"}
    )
    build = write_files(tmp_path / "build", probe_files("build"))
    own = write_files(tmp_path / "own", {"sitecustomize.py": "print('the user has one too')"})
    env = {"PYTHONPATH": f"{build}:{own}"}

    with pytest.raises(installs.AgentError, match=r"would load .*checkout.* instead of the build"):
        installs.check_imports(str(python), [build], {"PYTHONPATH": str(build)})
    (build / "sitecustomize.py").write_text(SITECUSTOMIZE_FILE.read_text())
    code = "import raiden_perf; print(raiden_perf.__version__)"
    output = subprocess.check_output([python, "-c", code], env=env, cwd=checkout, text=True)
    assert output.splitlines() == ["the user has one too", "build"]
    installs.check_imports(str(python), [build], env)


def test_an_environment_that_has_the_worker_is_used_as_it_is(local, tmp_path):
    python = make_environment(tmp_path / "env", probe_files("3.0"))
    local.pool = local.site.pool()
    build = Build(id="env", kind="environment", source=str(python))
    assert local.run("ok", build)["version"] == "3.0"
    assert installed(local) == []


def test_an_environment_that_is_not_there_is_named(local):
    with pytest.raises(RunError, match="build env: there is no Python at /no/python"):
        local.prepare(Build(id="env", kind="environment", source="/no/python"))


def test_a_wheel_that_has_changed_or_gone_is_refused(local, tmp_path):
    build = wheel_build(tmp_path)
    Path(build.source).write_bytes(b"other bytes")
    with pytest.raises(RunError, match="does not have the SHA-256"):
        local.prepare(build)
    Path(build.source).unlink()
    with pytest.raises(UsageError, match="cannot read the wheel"):
        local.prepare(build)
    assert installed(local) == []


@pytest.mark.parametrize("revision", ["", "main", "--upload-pack=x"])
def test_a_build_that_is_not_pinned_is_refused(local, revision):
    with pytest.raises(UsageError, match="not pinned"):
        local.prepare(Build(id="b", kind="git", source="/repository", revision=revision))


def test_a_failed_install_says_why_and_leaves_nothing_to_trust(local, tmp_path):
    build = wheel_build(tmp_path, tag="cp27-cp27m-win32")
    local.start("ok", build=build)
    assert "not a supported wheel on this platform" in local.exited("ok").detail
    assert installed(local) == []


def test_only_a_builds_own_fault_is_a_build_error(local, tmp_path):
    with pytest.raises(BuildError, match="not a supported wheel"):
        local.prepare(wheel_build(tmp_path, tag="cp27-cp27m-win32"))
    absent = Build(id="b", kind="git", source=(tmp_path / "absent").as_uri(), revision="0" * 40)
    with pytest.raises(RunError, match="git clone failed") as raised:
        local.prepare(absent)
    assert raised.value.kind == "failed"


def test_only_installs_that_are_both_many_and_old_are_forgotten(tmp_path):
    plan = {"setup": "", "python": sys.executable, "build": None, "worker": None}
    folders = [tmp_path / "builds" / f"b{index}" for index in range(installs.KEPT_INSTALLS + 3)]
    for folder in folders:
        folder.mkdir(parents=True)
    installs.install(tmp_path, plan, {})
    assert all(folder.exists() for folder in folders)
    for age, folder in enumerate(folders):
        os.utime(folder, (0, 1000 - age))
    installs.install(tmp_path, plan, {})
    assert [folder for folder in folders if folder.exists()] == folders[: installs.KEPT_INSTALLS]


@pytest.mark.full
def test_a_git_build_is_the_commit_even_if_no_branch_has_it(local, tmp_path):
    source = write_files(
        tmp_path / "repository", {"backend.py": BACKEND, "pyproject.toml": PYPROJECT}
    )

    def git(*words):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *identity, *words], cwd=source, text=True).strip()

    def commit(version):
        wheel = wheel_build(source, version)
        git("add", ".")
        git("commit", "-qm", version)
        Path(wheel.source).unlink()
        return Build(id=version, kind="git", source=source.as_uri(), revision=git("rev-parse", "@"))

    git("init", "-q")
    first, _, proposed = commit("1.0"), commit("2.0"), commit("3.0")
    git("update-ref", "refs/pull/1/head", "@")
    git("reset", "-q", "--hard", "@~")
    assert local.run("ok-1", first)["version"] == "1.0"
    assert local.run("ok-3", proposed)["version"] == "3.0"
    with pytest.raises(RunError, match=r"cannot install build 1\.0: git fetch failed: fatal"):
        local.prepare(first.model_copy(update={"revision": "0" * 39 + "1"}))


@pytest.mark.full
def test_a_build_of_another_package_runs_beside_the_pools_worker(local, tmp_path):
    files = {"probe_engine/__init__.py": ""}
    build = wheel_build(tmp_path, "0.4", "probe_engine", files)
    assert local.run("ok", build)["version"] == "0.0"
    record = json.loads((local.fetch("ok") / "build.json").read_text())
    assert record["packages"] == {"probe_engine": "0.4"}
    assert local.run("ok-2", Driver.INSTALLED)["version"] == "0.0"
