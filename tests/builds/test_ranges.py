import pytest

from raiden_perf.builds import ranges
from raiden_perf.builds.ranges import builds_between
from raiden_perf.errors import RunError, UsageError
from tests.support.repositories import Repository


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


def wheels(folder, *names):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{n}{'' if n.count('-') > 2 else '-py3-none-any'}.whl" for n in names]
    for path in paths:
        path.touch()
    return list(map(str, paths))


def test_commits_follow_the_first_parents(repository):
    at = repository.at
    repository.commit("before")
    good = repository.commit("good")
    repository.git("tag", "--annotate", "v1", "--message", "v1")
    repository.git("switch", "--quiet", "--create", "side")
    side = repository.commit("on the side")
    repository.git("switch", "--quiet", "main")
    line = [good, repository.commit("on main"), repository.merge("side"), repository.commit("bad")]
    assert builds_between(at("v1"), at("main")) == list(map(at, line))
    assert builds_between(at(good[:7]), at(line[1][:10])) == list(map(at, line[:2]))
    # The commit on main is no descendant of this one.
    assert builds_between(at(side), at("main")) == list(map(at, [side, *line[2:]]))


def test_commits_that_came_later_or_that_no_branch_has_are_fetched(repository):
    at, commits = repository.at, [repository.commit("one"), repository.commit("two")]
    builds_between(*map(at, commits))
    commits += [repository.commit("three"), repository.commit("proposed")]
    repository.git("update-ref", "refs/pull/1/head", "HEAD")
    repository.git("reset", "--quiet", "--hard", "HEAD~")
    assert builds_between(at(commits[0]), at(commits[-1])) == list(map(at, commits))


def test_commits_that_make_no_range_are_refused(repository, monkeypatch):
    at = repository.at
    one, _, three = (repository.commit(name) for name in "abc")
    monkeypatch.setattr(ranges, "MAX_BUILDS", 2)
    for good, bad, cause in [
        (at(three), at(one), "not an ancestor"),
        (at(three), at("main"), "are the same"),
        (at(one), at("mian"), "no branch or tag 'mian'"),
        (at(one), at("abcdef012"), "no branch or tag 'abcdef012'"),
        (at(one), f"git+{repository.url}-fork@main", "different repositories"),
        (at(one), "env:/opt/bin/python", "no range from"),
        (at(one), at(three), "has 3 builds, and the limit is 2"),
    ]:
        with pytest.raises(UsageError, match=cause):
            builds_between(good, bad)
    with pytest.raises(RunError, match="cannot read the repository"):
        builds_between(at("1" * 40), at(three))


def test_wheels_go_by_version_and_leave_out_other_packages(tmp_path):
    versions = ("0.3.9", "0.3.10.dev1", "0.3.10", "0.3.10-1-py3-none-any", "0.3.10.post1", "0.4")
    line = wheels(tmp_path, *(f"my_engine-{version}" for version in versions))
    wheels(tmp_path, "my_engine-0.3.8", "my_engine-0.5", "other-0.3.10", "not a wheel")
    assert builds_between(line[0], line[-1]) == line


def test_of_one_versions_wheels_the_one_like_the_ends_is_taken(tmp_path):
    tags = ("1-cp311-cp311-manylinux_2_17", "2-cp311-cp311-manylinux_2_28")
    line = wheels(tmp_path, *(f"e-{t}_x86_64" for t in (*tags, "3-cp311-cp311-manylinux_2_35")))
    wheels(tmp_path, "e-2-cp312-cp312-manylinux_2_17_x86_64", f"e-{tags[1]}_aarch64")
    assert builds_between(line[0], line[-1]) == line


def test_wheels_that_make_no_range_are_refused(tmp_path):
    one, two, other, misnamed = wheels(tmp_path, "e-1", "e-2", "f-3", "e")
    [elsewhere] = wheels(tmp_path / "elsewhere", "e-3")
    for good, bad, cause in [
        (two, one, "is newer than the bad one"),
        (one, one, "are the same"),
        (one, other, "different packages"),
        (one, elsewhere, "not in one folder"),
        (one, misnamed, "not named like a wheel"),
        (one, two.replace("e-2", "e-9"), "there is no wheel"),
    ]:
        with pytest.raises(UsageError, match=cause):
            builds_between(good, bad)
