"""What a result says of the software that was loaded."""

import importlib
import sys

import numpy as np
import pytest

import raiden_perf
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.model.jobs import BUILD_DIR_VARIABLE
from raiden_perf.testing.engines import run_case
from raiden_perf.timing import software
from tests.support.jobs import QUICK

DMA = DmaCase(shape=(2, 8), num_layers=1, sampling=QUICK)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import `kv.wire` from a new folder: a namespace package, installed as pip does it."""

    def load(folder, version="1.0", content="sha256=a"):
        site = tmp_path / folder
        (site / "kv").mkdir(parents=True)
        (site / "kv/wire.py").write_text(f"# {content}")
        if version:
            (info := site / f"their_kv-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(
                f"Name: their-kv\nVersion: {version}\nRequires-Dist: psutil>1"
            )
            own = f"{info.name}/direct_url.json,sha256={folder},1\nkv/__pycache__/{folder}.pyc,,"
            (info / "RECORD").write_text(f"kv/wire.py,{content},1\n{own}")
        forget()
        monkeypatch.syspath_prepend(site)
        importlib.import_module("kv.wire")
        return software.loaded_subject(["absent", "kv"])

    def forget():
        for name in ("kv", "kv.wire"):
            sys.modules.pop(name, None)

    yield load
    forget()


def test_our_engine_and_the_frameworks_copy_each_name_their_own_subject():
    results = {result.engine: result for result in run_case(DMA)}
    ours, theirs = results["native"], results["standard"]
    assert (ours.subject.name, ours.subject.version) == ("raiden-perf", raiden_perf.__version__)
    assert (theirs.subject.name, theirs.subject.version) == ("numpy", np.__version__)
    assert (ours.dependencies["numpy"], "raiden-perf" in ours.dependencies) == (
        np.__version__,
        False,
    )
    assert ours.subject.digest in theirs.dependencies["raiden-perf"]


def test_the_subject_is_the_copy_that_was_imported(load, tmp_path):
    first, same, rebuilt = load("a"), load("b"), load("c", content="sha256=b")
    assert (first.name, first.version, first.origin) == ("their-kv", "1.0", str(tmp_path / "a/kv"))
    assert first.digest == same.digest != rebuilt.digest
    assert load("d", version="2.0").version == "2.0"
    assert "psutil" in software.dependencies(first)


def test_a_source_tree_has_no_version_but_its_changes_show(load):
    one, other = load("a", version=None), load("b", version=None, content="changed")
    assert (one.name, one.version, one.digest != other.digest) == ("kv", "", True)


def test_a_build_is_used_only_if_something_was_imported_from_it(load, tmp_path, monkeypatch):
    monkeypatch.setenv(BUILD_DIR_VARIABLE, str(tmp_path / "build"))
    load("build-of-another")
    assert {result.uses_build for result in run_case(DMA)} == {False}
    load("build")
    assert {result.uses_build for result in run_case(DMA)} == {True}
