"""Builds from recipes, buckets and indexes, and what each records of its commit."""

import json
import logging
import sys
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from raiden_perf.builds import resolving
from raiden_perf.builds.ranges import builds_between
from raiden_perf.errors import BuildError, RunError, UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.build_policy import BuildPolicy
from raiden_perf.model.config import load_config
from raiden_perf.pipeline.allowing import allowed_source
from tests.pipeline.test_builds import wheel
from tests.support.repositories import Repository
from tests.support.wheel_servers import cloud_storage, package_index

PASSWORD = "hunter2"
MAKE = """
import os, pathlib, sys, zipfile
assert not pathlib.Path("dist").exists(), "the checkout is not clean"
assert "INDEX_PASSWORD" not in os.environ and "RAIDEN_PERF_HOME" not in os.environ
with open(sys.argv[1], "a") as runs:
    runs.write("x")
os.mkdir("dist")
for version in pathlib.Path("version").read_text().split():
    zipfile.ZipFile(f"dist/engine-{int(version)}-py3-none-any.whl", "w").close()
"""


def configured(allow=("*",), **policy):
    builds = parse(BuildPolicy, {"allow": allow, **policy}, "config")
    return load_config().model_copy(update={"builds": builds})


def resolve(config, text):
    return resolving.resolve(allowed_source(config, text), config.builds)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


@pytest.fixture
def recipe(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("INDEX_PASSWORD", PASSWORD)
    indexes = {"team": {"url": "https://index.example/simple", "password_env": "INDEX_PASSWORD"}}

    def config(**changes):
        command = [sys.executable, "-S", "make.py", str(tmp_path / "runs")]
        table = {"repository": repository.url, "command": command, **changes}
        return configured(["recipe:engine"], recipes={"engine": table}, indexes=indexes)

    return config


def test_a_commit_is_recorded_with_its_subject_author_and_time(
    repository, sqlite_store, monkeypatch
):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-03-04T05:06:07+02:00")
    sha = repository.commit("Pin\tthe <b>\x1b pool\n\nWhy.", (), "--author", "Zoë <z@example.org>")
    build = resolve(configured(), repository.at("main"))
    assert (build.commit_sha, build.subject, build.author) == (sha, "Pin the <b> pool", "Zoë")
    assert build.committed_at == datetime(2026, 3, 4, 3, 6, 7, tzinfo=UTC)
    assert build.origin == repository.at(sha)
    resolving.remember(sqlite_store, build)
    resolving.remember(sqlite_store, build.model_copy(update={"subject": "", "committed_at": None}))
    assert resolving.known_build(sqlite_store, build.id) == build


def test_a_commit_that_only_the_hosts_can_read_is_still_a_build(tmp_path):
    build = resolve(configured(), f"git+file://{tmp_path}/absent@{'a' * 40}")
    assert (build.commit_sha, build.subject) == ("a" * 40, "")


@pytest.mark.parametrize(
    ("version", "url", "expected"),
    [
        (
            "1.dev3+g0123abc.d20260101",
            "https://git.example/a/b",
            ("https://git.example/a/b", "0123abc"),
        ),
        ("1+git0123abc", "https://me:secret@git.example/a/b", ("", "0123abc")),
        ("1+cu12", "https://git.example/a/b", ("", "")),
    ],
)
def test_a_wheel_has_the_commit_that_its_version_names(tmp_path, version, url, expected):
    path = wheel(tmp_path, version)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("tpu_sync-1.dist-info/METADATA", f"Project-URL: Source, {url}\n")
    build = resolve(configured([str(tmp_path)]), str(tmp_path))
    assert (build.repository, build.commit_sha) == expected
    assert build.origin == str(path)


def test_a_recipe_builds_each_commit_once_in_a_clean_checkout(repository, recipe, tmp_path):
    one = repository.commit("one", {"make.py": MAKE, "version": "1"})
    two = repository.commit("two", {"version": "2"})
    sources = builds_between(f"recipe:engine@{one[:8]}", "recipe:engine@main", recipe())
    assert sources == [f"recipe:engine@{one}", f"recipe:engine@{two}"]
    first, second, again = (resolve(recipe(), text) for text in (*sources, "recipe:engine"))
    assert (again, (tmp_path / "runs").read_text()) == (second, "xx")
    assert [Path(b.source).name[:8] for b in (first, second)] == ["engine-1", "engine-2"]
    assert (first.kind, first.subject, first.origin) == ("wheel", "one", sources[0])
    assert one[:12] in first.id
    Path(first.source).unlink()
    assert Path(resolve(recipe(), sources[0]).source).is_file()


@pytest.mark.parametrize(
    ("version", "changes", "cause"),
    [
        ("x", {}, r"does not build \(ValueError: .*'x'\); see .*\.log"),
        ("", {}, "must leave one wheel at dist/.*, and left none"),
        ("1 2", {}, "left engine-1-.*, engine-2-"),
        ("1", {"command": ["./absent"]}, "cannot run ./absent"),
        ("1", {"command": ["sleep", "600"], "timeout_s": 0.05}, "ran past its timeout_s"),
    ],
)
def test_a_commit_that_does_not_build_is_a_build_error(repository, recipe, version, changes, cause):
    repository.commit("one", {"make.py": MAKE, "version": version})
    with pytest.raises(BuildError, match=cause):
        resolve(recipe(**changes), "recipe:engine@main")


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("INDEX_PASSWORD", PASSWORD + "\n")
    wheels = [wheel(tmp_path, version, version) for version in ("0.9", "0.10", "0.11.dev1", "0.12")]
    with package_index(f"__token__:{PASSWORD}", wheels) as server:
        server.yanked.add(wheels[-1].name)
        table = {"url": server.url, "password_env": "INDEX_PASSWORD"}
        server.config = configured(["index:team/*"], indexes={"team": table})
        yield server


@pytest.mark.parametrize("is_redirected", [True, False])
def test_an_index_gives_its_highest_wheel_and_its_secrets_go_nowhere(
    index, is_redirected, sqlite_store, caplog, home
):
    caplog.set_level(logging.DEBUG)
    index.link = index.link if is_redirected else index.signed
    build = resolve(index.config, "index:team/TPU_sync")
    assert Path(build.source).read_bytes() == index.store.files[Path(build.source).name]
    assert build.origin == "index:team/TPU_sync@0.11.dev1"
    assert index.store.logins == [None]
    resolving.remember(sqlite_store, build)
    index.store.signature = "expired"
    with pytest.raises(RunError, match="403") as raised:
        resolve(index.config, "index:team/tpu-sync@0.12")
    written = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    seen = f"{caplog.text} {raised.value} {written} {index.config}"
    assert PASSWORD not in seen
    assert "signed-secret" not in seen


def test_an_indexs_versions_make_a_range(index):
    line = [f"index:team/tpu-sync@{version}" for version in ("0.9", "0.10", "0.11.dev1")]
    assert builds_between(line[0], "index:team/tpu-sync", index.config) == line


def test_trouble_with_an_index_is_named(index, monkeypatch):
    for text, cause in [
        ("index:team/tpu-sync@7", "no wheel of .*; the highest version is 0.12"),
        ("index:team/tpu-sync@x", "'x' is not a version"),
        ("index:team/other", "lists no wheel"),
        ("index:other/tpu-sync", "not on the allow-list"),
    ]:
        with pytest.raises(UsageError, match=cause):
            resolve(index.config, text)
    index.listed = dict.fromkeys(index.listed, "0" * 64)
    with pytest.raises(RunError, match="does not have the SHA-256"):
        resolve(index.config, "index:team/tpu-sync")
    monkeypatch.setenv("INDEX_PASSWORD", "wrong")
    with pytest.raises(RunError, match="401 Unauthorized; check the login"):
        resolve(index.config, "index:team/tpu-sync")
    monkeypatch.delenv("INDEX_PASSWORD")
    with pytest.raises(UsageError, match="password_env names is not set"):
        resolve(index.config, "index:team/tpu-sync")


@pytest.mark.full
def test_artifact_registry_gets_a_token_of_the_default_credentials(index, tmp_path, monkeypatch):
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    text = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
    account = {"type": "service_account", "client_email": "a@example.org", "project_id": "p"}
    path = tmp_path / "key.json"
    path.write_text(json.dumps(account | {"private_key": text, "token_uri": index.url}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    index.login = b"oauth2accesstoken:a-token"
    config = configured(indexes={"team": {"url": index.url, "login": "google"}})
    assert resolve(config, "index:team/tpu-sync@0.9").id.startswith("tpu-sync-0.9-")


@pytest.mark.parametrize(
    "policy",
    [
        {"indexes": {"team": {"url": f"https://me:{PASSWORD}@index.example/simple"}}},
        {"indexes": {"team": {"url": f"https://index.example/simple?key={PASSWORD}"}}},
        {"indexes": {"team": {"url": "https://index.example", "password_env": PASSWORD}}},
        {"recipes": {"r": {"repository": f"https://{PASSWORD}@git.example/r", "command": ["x"]}}},
    ],
)
def test_a_secret_in_the_configuration_is_refused_without_being_shown(policy):
    with pytest.raises(UsageError) as raised:
        configured(**policy)
    assert PASSWORD not in str(raised.value)


def test_a_bucket_gives_its_newest_wheel_and_a_range(tmp_path):
    paths = [wheel(tmp_path, version, version) for version in ("3", "10", "1", "2")]
    objects = {f"nightly/{path.name}": path.read_bytes() for path in paths}
    objects |= {"nightly/notes.txt": b"", "nightly/old/tpu_sync-4-py3-none-any.whl": b""}
    urls = [f"gs://wheels/{name}" for name in objects]
    with cloud_storage(objects) as storage:
        config = configured(
            ["gs://wheels/nightly", "gs://absent"], storage_endpoint=storage.endpoint
        )
        build = resolve(config, "gs://wheels/nightly/")
        assert (build.origin, Path(build.source).read_bytes()) == (urls[3], paths[3].read_bytes())
        assert builds_between(urls[2], urls[1], config) == [urls[i] for i in (2, 3, 0, 1)]
        for text, cause in [
            ("gs://wheels/nightly/x-1-py3-none-any.whl", "cannot download .*404"),
            ("gs://absent", "cannot list gs://absent: 404"),
            ("gs://wheels/nightly/empty", "there is no wheel in"),
            ("gs://wheels/nightly-2", "not on the allow-list"),
            ("gs://wheels/nightly/../other", "not in its plain form"),
        ]:
            with pytest.raises(UsageError, match=cause):
                resolve(config, text)
        storage.garbles = True
        with pytest.raises(RunError, match="another checksum"):
            resolve(config, urls[0])
