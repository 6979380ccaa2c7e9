"""What a Python imports when a build's folder leads its path."""

import os
import subprocess
import sys

import pytest

from raiden_perf.model.jobs import BUILD_DIR_VARIABLE
from raiden_perf.providers.agent import jobs
from raiden_perf.providers.install_plan import SITECUSTOMIZE_FILE
from raiden_perf.testing.provider_driver import write_files

SHOW = """
import importlib, sys
for name in sys.argv[1:]:
    try:
        print(importlib.import_module(name).WHERE)
    except ModuleNotFoundError:
        print("absent")
"""
EDITABLE = """
import importlib.util, sys
class Editable:
    def find_spec(name, path=None, target=None):
        if name == "engine.extra":
            return importlib.util.spec_from_file_location(name, __file__)
WHERE = "checkout"
sys.meta_path.insert(0, Editable)
"""


def project(where, name, *modules):
    """Its modules, with the record that pip leaves if it has a name."""
    record = {f"{name}-1.dist-info/RECORD": "".join(f"{m},,\n" for m in modules)} if name else {}
    return dict.fromkeys(modules, f"WHERE = {where!r}") | record


@pytest.fixture
def python(tmp_path):
    def run(build, pool, *words, **variables):
        folder = write_files(tmp_path / "build", build)
        (folder / "sitecustomize.py").write_text(SITECUSTOMIZE_FILE.read_text())
        path = os.pathsep.join(map(str, (folder, write_files(tmp_path / "pool", pool))))
        env = {"PYTHONPATH": path, jobs.BUILD_DIR_VARIABLE: str(folder), **variables}
        # Without the site's packages, which would only slow its start.
        code = ["-c", "import sitecustomize\n" + words[0], *words[1:]]
        return subprocess.check_output([sys.executable, "-S", *code], env=env, text=True).split()

    return run


@pytest.mark.parametrize("name", ["engine_jax", "an_older_name", ""])
@pytest.mark.parametrize("init", [(), ("engine/__init__.py",)])
def test_a_namespace_package_is_the_builds_alone(python, name, init):
    build = project("build", "engine_jax", "engine/api/manager.py")
    pool = project("pool", name, "engine/api/manager.py", "engine/api/old.py", "engine/x.py", *init)
    modules = ("engine.api.manager", "engine.api.old", "engine.x")
    assert python(build, pool, SHOW, *modules) == ["build", "absent", "absent"]


@pytest.mark.parametrize("has_records", [True, False])
def test_a_shared_namespace_still_merges(python, has_records):
    build = project("build", "proto", "google/proto/__init__.py", "google/cloud/tpu/__init__.py")
    pool = project("pool", has_records * "auth", "google/auth/__init__.py", "google/cloud/log.py")
    if has_records:
        pool |= project("pool", "proto", "google/proto/__init__.py", "google/proto/old.py")
    modules = ("proto", "cloud.tpu", "auth", "cloud.log", "proto.old")
    found = python(build, pool, SHOW, *(f"google.{name}" for name in modules))
    assert found == ["build", "build", "pool", "pool", "absent"]


def test_an_editable_install_adds_no_module_to_the_build(python):
    build, pool = project("build", "engine", "engine/__init__.py"), {"sitecustomize.py": EDITABLE}
    assert python(build, pool, SHOW, "engine", "engine.extra") == ["build", "absent"]


def test_a_folder_of_data_hides_nothing_and_a_namespace_has_its_files(python):
    build = {"json/schema.txt": "", "engine/a.py": "", "engine/data.txt": "kept"}
    code = "import json, importlib.resources as r\n"
    code += "print(json.dumps(1), (r.files('engine') / 'data.txt').read_text())"
    assert python(build, {}, code) == ["1", "kept"]


@pytest.mark.parametrize(
    ("code", "is_used"),
    [
        ("import engine.api", True),
        ("import runpy; runpy.run_module('tool')", True),
        ("import other, importlib.util as u; u.find_spec('tool')", False),
    ],
)
def test_using_the_build_leaves_word(python, tmp_path, code, is_used):
    assert jobs.BUILD_DIR_VARIABLE == BUILD_DIR_VARIABLE
    build, word = project("build", "engine", "engine/api.py", "tool.py"), tmp_path / "used"
    python(build, {"other.py": ""}, code, RAIDEN_PERF_BUILD_USE_FILE=str(word))
    assert word.exists() == is_used
