"""The commands that an install runs, and the one line that says why one failed."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .files import AgentError

#: Runs pip, or the copy that Python carries for environments that were made without one.
RUN_PIP = """
import glob, importlib.util, runpy, sys
if not importlib.util.find_spec("pip"):
    bundle = importlib.util.find_spec("ensurepip")
    found = glob.glob(bundle.submodule_search_locations[0] + "/_bundled/pip*") if bundle else []
    sys.path[:0] = found or sys.exit("ERROR: " + sys.executable + " has no pip; install it")
runpy.run_module("pip", run_name="__main__")
"""
MAX_CAUSE_CHARACTERS = 500
#: pip lists every version that it did not take.
PIP_CHATTER = re.compile(r"Ignored the following|Could not find a version|ResolutionImpossible")


class CommandError(AgentError):
    """A command ended with an error."""


class Commands:
    def __init__(self, env: dict[str, str]) -> None:
        self.env = {**env, "GIT_TERMINAL_PROMPT": "0"}

    def run(self, what: str, *words: str | Path) -> None:
        """All that it prints goes to the job's log."""
        print(self._output(what, words), end="", file=sys.stderr, flush=True)

    def pip(self, python: str, verb: str, *words: str | Path) -> None:
        quietly = ("--disable-pip-version-check", "--no-input", "--progress-bar=off")
        self.run("pip", python, "-c", RUN_PIP, verb, *quietly, *words)

    def ask(self, python: str, code: str, *arguments: str | Path) -> str:
        """The last line that the code prints, since a site's start-up hooks may print too."""
        return self._output(python, (python, "-c", code, *arguments)).strip().rpartition("\n")[2]

    def _output(self, what: str, words: Sequence[str | Path]) -> str:
        done = subprocess.run(
            words, env=self.env, capture_output=True, text=True, errors="replace", check=False
        )
        print(done.stdout if done.returncode else "", done.stderr, sep="", end="", file=sys.stderr)
        if done.returncode:
            cause = _cause(done.stdout, done.stderr) or f"exit status {done.returncode}"
            raise CommandError(f"{what} failed: {cause}")
        return done.stdout


def _cause(output: str, errors: str) -> str:
    lines = [line.strip() for line in (errors.strip() or output.strip()).splitlines()]
    marked = [line for line in lines if re.search(r"\b(error|fatal):", line, re.IGNORECASE)]
    # A compiler's or CMake's own words are among those of pip, which says only that it failed.
    own = [line for line in lines if re.match(r"\S+:\d+:\d+: (fatal )?error|CMake Error", line)]
    chosen = own[:1] + [line for line in marked if not PIP_CHATTER.search(line)][:3]
    if "Retrying (Retry(total=0" in errors:
        chosen.append("(the package index did not answer)")
    return " ".join(dict.fromkeys(chosen or lines[-2:]))[:MAX_CAUSE_CHARACTERS]
