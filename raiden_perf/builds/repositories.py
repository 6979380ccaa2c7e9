"""Asking a git repository about its commits, through a copy that holds no files."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from raiden_perf.errors import RunError, UsageError
from raiden_perf.files import locked
from raiden_perf.model.builds import Commit
from raiden_perf.resources import home_dir

_ASK_TIMEOUT_S = 60
_FETCH_TIMEOUT_S = 300
_FULL_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,}")
_MAX_TEXT_CHARACTERS = 200
_BRANCHES = "+refs/heads/*:refs/remotes/origin/*"


def git(url: str, *words: str | Path, timeout_s: float = _FETCH_TIMEOUT_S) -> str:
    """What a git command prints. `url` names the repository in an error."""
    try:
        return subprocess.run(
            ["git", *words],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
            check=True,
        ).stdout
    except subprocess.CalledProcessError as error:
        lines = [line for line in error.stderr.splitlines() if not line.startswith("warning")]
        cause = lines[0] if lines else f"git ended with status {error.returncode}"
        raise RunError(f"cannot read the repository {url}: {cause}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"cannot run git for {url}: {error}") from None


def pin(url: str, revision: str) -> str:
    """The commit that a branch, a tag or a short commit stands for now."""
    revision = revision or "HEAD"
    if _FULL_COMMIT.fullmatch(revision):
        return revision
    patterns = (revision, f"{revision}^{{}}")
    listing = git(url, "ls-remote", "--", url, *patterns, timeout_s=_ASK_TIMEOUT_S)
    commits = {line.split()[1]: line.split()[0] for line in listing.splitlines()}
    # An annotated tag has an id of its own; its commit is listed with `^{}`.
    for ref in (f"refs/heads/{revision}", f"refs/tags/{revision}", revision):
        if commit := commits.get(f"{ref}^{{}}") or commits.get(ref):
            return commit
    if _SHORT_COMMIT.fullmatch(revision):
        with _history(url) as folder:
            git(url, "-C", folder, "fetch", "--quiet", "--prune", "origin")
            with contextlib.suppress(RunError):
                return git(url, "-C", folder, "rev-parse", f"{revision}^{{commit}}").strip()
    raise UsageError(f"{url} has no branch or tag '{revision}', nor one commit that starts so")


def describe(url: str, sha: str) -> Commit:
    try:
        with _history(url, sha) as folder:
            options = ("--max-count=1", "--no-show-signature", "--format=%ct%x00%an%x00%s")
            seconds, author, subject = git(url, "-C", folder, "log", *options, sha).split("\0", 2)
        committed_at = datetime.fromtimestamp(int(seconds), UTC)
    except (RunError, ValueError, OverflowError):
        # The hosts fetch a commit themselves, and may have access that this machine lacks.
        return Commit(repository=url, commit_sha=sha)
    return Commit(
        repository=url,
        commit_sha=sha,
        subject=_one_line(subject),
        author=_one_line(author),
        committed_at=committed_at,
    )


def commits_between(url: str, good: str, bad: str) -> list[str]:
    """Both ends, and the first parents from `bad` back as far as they descend from `good`."""
    with _history(url, good, bad) as folder:
        walk = (url, "-C", folder, "rev-list")
        descendants = set(git(*walk, "--ancestry-path", f"{good}..{bad}").split())
        first_parents = git(*walk, "--first-parent", "--reverse", f"{good}..{bad}").split()
    if not descendants:
        raise UsageError(
            f"in {url}, the good commit {good[:12]} is not an ancestor of the bad one, "
            f"{bad[:12]}; check that they are not swapped, and are on one branch"
        )
    return [good, *(commit for commit in first_parents if commit in descendants)]


def check_out(url: str, sha: str, folder: Path) -> None:
    """Make a folder hold exactly this commit's files."""
    if is_new := not (folder / ".git").is_dir():
        _clone(url, folder, "--no-checkout", "--filter=blob:none")
    _fetch(url, folder, sha)
    git(url, "-C", folder, "checkout", "--quiet", "--force", "--detach", sha)
    git(url, "-C", folder, "submodule", "--quiet", "update", "--init", "--recursive", "--force")
    try:
        git(url, "-C", folder, "clean", "-ffdxq")
        git(url, "-C", folder, "submodule", "--quiet", "foreach", "--recursive", "git clean -ffdxq")
    except RunError:
        if is_new:
            raise
        # A build in a container leaves files that only root can delete.
        aside = folder.rename(folder.with_name(f"{folder.name}.left.{os.urandom(4).hex()}"))
        shutil.rmtree(aside, ignore_errors=True)
        check_out(url, sha, folder)


@contextlib.contextmanager
def _history(url: str, *commits: str) -> Iterator[Path]:
    parent = home_dir() / "repositories" / hashlib.sha256(url.encode()).hexdigest()[:16]
    parent.mkdir(parents=True, exist_ok=True)
    with locked(parent, wait=True):
        folder = parent / "history.git"
        if not folder.is_dir():
            _clone(
                url,
                folder,
                "--bare",
                "--filter=tree:0",
                f"--config=remote.origin.fetch={_BRANCHES}",
            )
        for sha in commits:
            _fetch(url, folder, sha)
        yield folder


def _clone(url: str, folder: Path, *options: str) -> None:
    """A clone that is cut short leaves nothing under the folder's name."""
    partial = folder.with_name(f".{folder.name}.partial")
    for stale in (partial, folder):
        shutil.rmtree(stale, ignore_errors=True)
    git(url, "clone", "--quiet", *options, "--", url, partial)
    partial.rename(folder)


def _fetch(url: str, folder: Path, sha: str) -> None:
    def is_there() -> bool:
        # With --missing, git does not fetch by itself what it lacks.
        look = ("rev-list", "--missing=allow-any", "--ignore-missing", "--max-count=1", sha)
        return bool(git(url, "-C", folder, *look))

    if not is_there():
        git(url, "-C", folder, "fetch", "--quiet", "--prune", "origin")
    if not is_there():
        # No branch reaches it: a pull request, say.
        git(url, "-C", folder, "fetch", "--quiet", "origin", f"{sha}:refs/kept/{sha}")


def _one_line(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return " ".join(printable.split())[:_MAX_TEXT_CHARACTERS]
