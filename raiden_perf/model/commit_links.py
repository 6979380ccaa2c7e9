"""The web pages of a repository's commits."""

import re

_REPOSITORY = re.compile(
    r"(?:(https?)://|ssh://(?:[\w.-]+@)?)([\w.-]+)(:\d+)?(/[\w./~+%-]+)", re.ASCII
)
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
#: A word in the host's name, and its paths of a commit and of a range. Others follow GitHub.
_PATHS = {
    "gitlab": ("-/commit/{new}", "-/compare/{old}...{new}"),
    "googlesource": ("+/{new}", "+log/{old}..{new}"),
    "bitbucket.org": ("commits/{new}", "branches/compare/{new}%0D{old}"),
    "": ("commit/{new}", "compare/{old}...{new}"),
}


def web_address(repository: str) -> str:
    """Empty for a repository that has no pages, and for anything that is no plain URL."""
    if not (found := _REPOSITORY.fullmatch(repository)):
        return ""
    scheme, host, port, path = found.groups()
    # The port of SSH is not that of the pages.
    start = f"{scheme}://{host}{port or ''}" if scheme else f"https://{host}"
    return start + path.rstrip("/").removesuffix(".git")


def commit_link(repository: str, commit: str) -> str:
    return _link(repository, commit, commit)


def range_link(repository: str, old: str, new: str) -> str:
    """Lists the commits after the old one, up to the new."""
    return _link(repository, old, new)


def _link(repository: str, old: str, new: str) -> str:
    address = web_address(repository)
    if not (address and _COMMIT.fullmatch(old) and _COMMIT.fullmatch(new)):
        return ""
    paths = next(paths for word, paths in _PATHS.items() if word in address.split("/")[2])
    return f"{address}/{paths[old != new].format(old=old, new=new)}"
