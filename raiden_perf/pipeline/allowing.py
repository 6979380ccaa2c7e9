"""What a run may name. Whoever can trigger a DAG can name a build or a suite."""

import difflib
import os
import re
from pathlib import Path

from raiden_perf.builds.sources import Source, is_allowed, parse_source, pattern_for
from raiden_perf.errors import UsageError
from raiden_perf.model.config import LoadedConfig
from raiden_perf.model.suites import Suite, bundled_suites

_NEAR_MISS = 0.8


def allowed_source(config: LoadedConfig, text: str) -> Source:
    """The workers will run a build, so it must be a pool's own or on the allow-list."""
    source = parse_source(text, config.folder)
    own = [each for p in config.pools.values() for each in (p.build, *p.builds.values()) if each]
    patterns = [*config.builds.allow, *own]
    if source.kind != "name" and not is_allowed(source, patterns, config.folder):
        raise UsageError(
            f"the build {source} is not on the allow-list; to trust it, put "
            f'`allow = ["{pattern_for(source)}"]` under [builds] in the configuration'
        )
    return source


def require_no_near_miss(config: LoadedConfig, label: str) -> None:
    """As a label, a mistyped source would have the installed code measured under its name."""
    own = [each for p in config.pools.values() for each in (p.build, *p.builds.values()) if each]
    known = {"installed": "installed"}
    for text in (*config.builds.allow, *own):
        stem = re.split(r"[*?\[]", text)[0].rstrip("/") or text
        known |= dict.fromkeys(filter(None, (text, stem, Path(stem).name)), text)
    if close := difflib.get_close_matches(label.lower(), known, n=1, cutoff=_NEAR_MISS):
        raise UsageError(
            f"the build '{label}' is not a source, and is too like '{known[close[0]]}' to be taken "
            "for a label of what is installed; correct it, or choose another label"
        )


def locate_suite(config: LoadedConfig, name: str) -> str:
    """A bundled suite's name, or a path."""
    is_path = name not in bundled_suites() and not name.startswith("~")
    beside_config = config.folder / name
    return str(beside_config) if is_path and beside_config.is_file() else name


def require_allowed_suite(config: LoadedConfig, location: str, suite: Suite) -> None:
    """The workers will run a suite's commands, so the same holds for a suite that has any."""
    if not any(case.runs_commands for case in suite.all_cases):
        return
    source = _suite_source(location)
    own = (locate_suite(config, pool.suite) for pool in config.pools.values() if pool.suite)
    if source in map(_suite_source, own):
        return
    if not is_allowed(source, list(config.suites.allow), config.folder):
        raise UsageError(
            f"the suite {source} runs commands, and is neither a pool's own nor on the allow-list; "
            f'to trust it, put `allow = ["{source}"]` under [suites] in the configuration'
        )


def _suite_source(location: str) -> Source:
    if location in bundled_suites():
        return Source("name", location)
    return Source("path", os.path.realpath(Path(location).expanduser()))
