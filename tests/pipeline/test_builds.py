import functools
import http.server
import os
import subprocess
import threading
import zipfile
from pathlib import Path

import pytest

from raiden_perf.analysis import judge_run
from raiden_perf.builds import resolving
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.config import BuildPolicy, load_config
from raiden_perf.model.requests import BuildCheckRequest, NightlyRequest
from raiden_perf.pipeline.allowing import allowed_source
from raiden_perf.pipeline.planning import Planner
from tests.support.telemetry import result, store_night


def allowing(folder, *patterns):
    return load_config().model_copy(
        update={"builds": BuildPolicy(allow=patterns), "folder": folder}
    )


def wheel(folder, version, content="", mtime=None):
    folder.mkdir(exist_ok=True)
    path = folder / f"tpu_sync-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("content", content)
    if mtime:
        os.utime(path, (mtime, mtime))
    return path


def resolve(store, config, text, request=None):
    return Planner(store, config, request or NightlyRequest()).build(text, config.pools["local"])


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("/srv/wheels", "/srv/wheels/a/x-1-py3-none-any.whl"),
        ("/srv/wheels/", "/srv/wheels"),
        ("wheels/*.whl", "wheels/x-1-py3-none-any.whl"),
        ("git+https://example.org/team/repo.git", "git+https://example.org/team/repo.git@a/b"),
        ("git+ssh://git@example.org/team/*", "git+ssh://git@example.org/team/repo@main"),
        ("env:/opt/envs/*", "env:/opt/envs/new/bin/python"),
        ("image:registry.example.org/team/*", "image:registry.example.org/team/worker:1"),
    ],
)
def test_a_listed_source_is_allowed(tmp_path, pattern, text):
    assert allowed_source(allowing(tmp_path, pattern), text).kind != "name"


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("/srv/wheels", "/srv/wheels-2/x-1-py3-none-any.whl"),
        ("/srv/wheels/*", "/srv/wheels/../x-1-py3-none-any.whl"),
        ("env:/opt/envs/*", "env:/opt/envs/../../tmp/python"),
        ("git+https://example.org/team/*", "git+https://example.org/team/../other/repo"),
        ("git+https://example.org/team/*", "git+https://example.org/team/%2e%2e/other/repo"),
        ("git+https://example.org/repo", "git+https://example.org/repo-fork@main"),
        ("git+https://example.org/repo@main", "git+https://example.org/repo@other"),
        ("git+https://example.org/repo", "git+https://example.org/repo@--upload-pack=x"),
        ("git+*", "git+ext::sh -c true"),
        ("https://example.org/*", "https://example.org/x.tar.gz"),
        ("*", "requests==2.0"),
    ],
)
def test_nothing_else_is(tmp_path, pattern, text):
    with pytest.raises(UsageError):
        allowed_source(allowing(tmp_path, pattern), text)


def test_a_link_does_not_lead_out_of_an_allowed_folder(tmp_path):
    outside = wheel(tmp_path / "outside", "1")
    (tmp_path / "wheels").mkdir()
    (tmp_path / "wheels" / outside.name).symlink_to(outside)
    with pytest.raises(UsageError, match="allow-list"):
        allowed_source(allowing(tmp_path, "wheels"), f"wheels/{outside.name}")


def test_credentials_in_a_url_are_refused_without_being_shown(tmp_path):
    with pytest.raises(UsageError, match="credentials") as raised:
        allowed_source(allowing(tmp_path, "*"), "git+https://me:hunter2@example.org/repo")
    assert "hunter2" not in str(raised.value)


def test_a_folder_gives_its_newest_wheel_which_outlives_it(sqlite_store, tmp_path):
    wheel(tmp_path / "wheels", "2", mtime=1000)
    newest = wheel(tmp_path / "wheels", "1", mtime=2000)
    build = resolve(sqlite_store, allowing(tmp_path, "wheels"), "wheels")
    content = newest.read_bytes()
    newest.unlink()
    assert build.id.startswith("tpu-sync-1-")
    assert Path(build.source).read_bytes() == content


def test_a_rebuilt_wheel_is_another_build(sqlite_store, tmp_path):
    config = allowing(tmp_path, ".")
    ids = {resolve(sqlite_store, config, str(wheel(tmp_path, "1", text))).id for text in "ab"}
    assert len(ids) == 2


def test_a_cut_off_wheel_is_refused(sqlite_store, tmp_path):
    path = wheel(tmp_path, "1")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UsageError, match="not a whole wheel"):
        resolve(sqlite_store, allowing(tmp_path, "."), str(path))


def test_a_wheel_is_downloaded(sqlite_store, tmp_path):
    path = wheel(tmp_path, "1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        config = allowing(tmp_path, f"{url}/*")
        build = resolve(sqlite_store, config, f"{url}/{path.name}")
        with pytest.raises(RunError, match="404"):
            resolve(sqlite_store, config, f"{url}/absent-1-py3-none-any.whl")
        server.shutdown()
    assert Path(build.source).read_bytes() == path.read_bytes()


def test_branches_and_tags_become_commits(sqlite_store, tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    git("init", "-q", "-b", "main", "repo")
    git("-C", "repo", "commit", "-q", "--allow-empty", "-m", "one")
    git("-C", "repo", "tag", "-a", "v1", "-m", "v1")
    git("-C", "repo", "commit", "-q", "--allow-empty", "-m", "two")
    two, one = git("-C", "repo", "rev-list", "main").split()
    url = f"git+file://{tmp_path}/repo"
    config = allowing(tmp_path, url)
    found = [resolve(sqlite_store, config, url + end) for end in ("", "@main", "@v1", f"@{one}")]
    assert [build.revision for build in found] == [two, two, one, one]
    with pytest.raises(UsageError, match="no branch or tag 'mian'"):
        resolve(sqlite_store, config, f"{url}@mian")


def test_a_bare_name_only_labels_what_is_installed(sqlite_store, tmp_path):
    config = allowing(tmp_path)
    build = resolve(sqlite_store, config, "requests")
    assert (build.id, build.kind, build.source) == ("requests", "installed", "")
    with pytest.raises(UsageError, match="nothing is installed by name"):
        resolve(sqlite_store, config, "requests", BuildCheckRequest(build="requests"))


def test_pruning_keeps_the_recent_and_the_needed(sqlite_store, tmp_path):
    config = allowing(tmp_path, ".")
    found = [resolve(sqlite_store, config, str(wheel(tmp_path, n, n))) for n in "1234"]
    for build in found:
        resolving.remember(sqlite_store, build)
    resolving.prune_wheels(sqlite_store, keep=2, needed={found[0].id})
    pool = config.pools["local"]
    left = [resolving.runnable_build(sqlite_store, build.id, pool) for build in found]
    assert left == [found[0], None, found[2], found[3]]
    with pytest.raises(UsageError, match="no longer kept"):
        resolve(sqlite_store, config, found[1].id)


def test_the_id_of_replaced_code_does_not_label_the_new(sqlite_store, tmp_path):
    resolving.remember(sqlite_store, Build(id="v1", kind="installed", revision="other code"))
    with pytest.raises(UsageError, match="no longer kept"):
        resolve(sqlite_store, allowing(tmp_path), "v1")


def test_a_build_is_not_checked_against_itself_by_default(sqlite_store, tmp_path):
    config = allowing(tmp_path)
    installed = resolving.installed_build(config.pools["local"])
    run_id = store_night(sqlite_store, 0, [result()], build=installed.id)
    judge_run(sqlite_store, config.limits, run_id, "local")
    with pytest.raises(UsageError, match="last good night's build too"):
        Planner(sqlite_store, config, BuildCheckRequest(build="installed")).builds_of("local")
