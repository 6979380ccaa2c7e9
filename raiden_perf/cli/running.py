"""What the commands that run the pipeline share."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from raiden_perf.bench.memory import require_memory
from raiden_perf.builds import resolving
from raiden_perf.builds.sources import parse_source
from raiden_perf.cli.common import stderr
from raiden_perf.model.config import LoadedConfig
from raiden_perf.model.requests import NightlyRequest, Selection
from raiden_perf.model.suites import bundled_suites
from raiden_perf.pipeline import progress
from raiden_perf.pipeline.planning import Planner, cases_of
from raiden_perf.store import Store

R = TypeVar("R", bound=NightlyRequest)
S = TypeVar("S", bound=Selection)

SuiteOption = Annotated[
    str | None,
    typer.Option(metavar="NAME|FILE", help="smoke, cpu, tpu or a file; else the pool's own."),
]
PoolOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this pool.")]
FilterOption = Annotated[
    list[str] | None,
    typer.Option("--filter", metavar="TEXT", help="Only the cases whose labels hold this."),
]


class _ProgressLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._started_s = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started_s), 60)
        # The hosts must be released even if the terminal has gone.
        with contextlib.suppress(OSError):
            stderr.print(f"{minutes:2}:{seconds:02} {record.getMessage()}")


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    handler = _ProgressLines()
    progress.log.addHandler(handler)
    try:
        yield
    finally:
        progress.log.removeHandler(handler)


def from_here(request: S) -> S:
    """Paths on a command line start from the current folder, not from the configuration's."""
    changes = {}
    if request.suite and request.suite not in bundled_suites() and Path(request.suite).is_file():
        changes["suite"] = str(Path(request.suite).absolute())
    for name in ("build", "against", "good", "bad"):
        if text := getattr(request, name, None):
            changes[name] = str(parse_source(text, Path.cwd()))
    return request.model_copy(update=changes)


def checked(store: Store, config: LoadedConfig, request: R) -> R:
    """Refuse bad input before any work, and replace each source given by its build's id."""
    planner = Planner(store, config, request)
    changes = {}
    for name, pool in config.select_pools(request.pool).items():
        cases = cases_of(config, name, request)
        # Other hosts' workers check their own memory.
        if pool.is_this_machine and not pool.has_accelerator:
            require_memory(cases, both_sides_here=True)
        # A pool's own build that cannot be had is a failed night, which must be reported.
        if not request.build:
            continue
        planner.builds_of(name)
        for key in ("build", "against"):
            text = getattr(request, key, None)
            if text and (build := planner.build(text, pool)).kind != "installed":
                resolving.remember(store, build)
                changes[key] = build.id
    return request.model_copy(update=changes)
