"""From a request to what each pool must measure."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from raiden_perf.analysis import last_good_build
from raiden_perf.builds import resolving
from raiden_perf.builds.sources import Source, is_allowed, parse_source, pattern_for
from raiden_perf.errors import ExitStatus, RaidenPerfError, UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.config import LoadedConfig, load_config
from raiden_perf.model.providers import Pool
from raiden_perf.model.requests import BuildCheckRequest, Request
from raiden_perf.model.runs import RunKind
from raiden_perf.model.suites import bundled_suites, load_suite
from raiden_perf.model.words import counted
from raiden_perf.pipeline import drivers
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.store import Store, StoreError, open_store
from raiden_perf.store.operations import Assignment
from raiden_perf.store.runs import finish_run, plan_slots, start_run


def name_run(kind: str, started_at: datetime, key: str) -> str:
    digest = hashlib.sha256(key.encode()).hexdigest()[:6]
    return f"{kind.replace('_', '-')}-{started_at.astimezone(UTC):%Y%m%d-%H%M%S}-{digest}"


def suite_of(config: LoadedConfig, pool: Pool, request: Request) -> str:
    """A bundled suite's name, or a path."""
    name = request.suite or pool.suite or ("tpu" if pool.has_accelerator else "cpu")
    is_path = name not in bundled_suites() and not name.startswith("~")
    beside_config = config.folder / name
    return str(beside_config) if is_path and beside_config.is_file() else name


def cases_of(config: LoadedConfig, name: str, request: Request) -> tuple[Case, ...]:
    pool = config.pools[name]
    suite = load_suite(suite_of(config, pool, request))
    cases = suite.cases(pool.frameworks, request.filter or ())
    if not cases:
        raise UsageError(
            f"the suite {suite.name} has no case for the frameworks of the pool {name}"
        )
    if isinstance(request, BuildCheckRequest):
        # The frameworks' own copies would only lengthen every round.
        return tuple(case.without_controls() for case in cases)
    return cases


def allowed_source(config: LoadedConfig, text: str) -> Source:
    """Whoever can trigger a DAG can name a build, and the workers will run it."""
    source = parse_source(text, config.folder)
    patterns = [*config.builds.allow, *(p.build for p in config.pools.values() if p.build)]
    if source.kind != "name" and not is_allowed(source, patterns, config.folder):
        raise UsageError(
            f"the build {source} is not on the allow-list; to trust it, put "
            f'`allow = ["{pattern_for(source)}"]` under [builds] in the configuration'
        )
    return source


@dataclass
class Planner:
    """Resolves each source once, so that all pools of a run get the same build."""

    store: Store
    config: LoadedConfig
    request: Request
    _resolved: dict[Source, Build] = field(default_factory=dict)

    def builds_of(self, name: str) -> tuple[Build, Build | None]:
        """The build to measure, and the one to hold it against."""
        pool = self.config.pools[name]
        text = self.request.build or pool.build
        build = self.build(text, pool) if text else resolving.installed_build(pool)
        if not isinstance(self.request, BuildCheckRequest):
            return build, None
        against = self.request.against or last_good_build(self.store, name)
        if not against:
            raise UsageError(
                f"the pool {name} has had no good night yet; name a build to compare with"
            )
        if not self.request.against and against == build.id:
            raise UsageError(f"{against} is the last good night's build too; name another")
        return build, self.build(against, pool)

    def build(self, text: str, pool: Pool) -> Build:
        source = allowed_source(self.config, text)
        if source.kind == "name":
            return self._named_build(source.location, pool)
        if source not in self._resolved:
            self._resolved[source] = resolving.resolve(source)
        return self._resolved[source]

    def _named_build(self, name: str, pool: Pool) -> Build:
        if name == "installed":
            return resolving.installed_build(pool)
        if build := resolving.runnable_build(self.store, name, pool):
            return build
        if resolving.known_build(self.store, name):
            raise UsageError(f"the build {name} is no longer kept; name its wheel or its commit")
        if not isinstance(self.request, BuildCheckRequest) and not pool.build:
            return resolving.installed_build(pool, label=name)
        raise UsageError(
            f"no build has the id '{name}', and nothing is installed by name from an index; "
            "give a wheel, git+URL@REVISION, env:PYTHON, image:NAME or `installed`"
        )

    def assignment(self, run_id: str, name: str) -> Assignment:
        pool = self.config.pools[name]
        request = self.request
        budget_s = pool.confirm_budget_s
        if isinstance(request, BuildCheckRequest):
            budget_s = request.budget_s
        assignment = Assignment(
            run_id=run_id,
            pool=name,
            # A source that is refused for its credentials must not be stored either.
            settings=pool.model_copy(update={"build": None}),
            budget_s=budget_s,
        )
        found: dict[str, object] = {}
        try:
            found["cases"] = cases_of(self.config, name, request)
            build, against = self.builds_of(name)
        except StoreError:
            raise
        except RaidenPerfError as error:
            # One pool's missing suite or build does not cost the others their night.
            return assignment.model_copy(update=found | {"failure": str(error)})
        for used in filter(None, (against, build)):
            resolving.remember(self.store, used)
        return assignment.model_copy(update=found | {"build": build, "against": against})


def plan_run(run_id: str, request_type: type[Request], params: Mapping[str, object]) -> list[str]:
    """Record a run and its assignments, once, and return the names of its pools."""
    kind = cast(RunKind, request_type.kind)
    drivers.register_run(run_id)
    with open_store() as store:
        with store.read() as connection:
            assignments = Assignment.read(connection, run_id=run_id)
        try:
            if not assignments:
                request: Request = parse(request_type, dict(params), "the run's parameters")
                assignments = record_plan(Planner(store, load_config(), request), run_id)
        except StoreError:
            raise
        except RaidenPerfError as error:
            with store.write() as connection:
                start_run(connection, run_id, kind)
                finish_run(connection, run_id, ExitStatus.FAILED, str(error))
            raise
    return [assignment.pool for assignment in assignments]


def record_plan(planner: Planner, run_id: str) -> list[Assignment]:
    config, request = planner.config, planner.request
    pools = config.select_pools(request.pool)
    assignments = [planner.assignment(run_id, name) for name in pools]
    suites = {Path(suite_of(config, pool, request)).stem for pool in pools.values()}
    with planner.store.write() as connection:
        start_run(connection, run_id, cast(RunKind, request.kind), suite=", ".join(sorted(suites)))
        for assignment in assignments:
            assignment.add(connection)
            slots = [slot for case in assignment.cases for slot in case.slots()]
            plan_slots(connection, run_id, assignment.pool, slots)
    for assignment in assignments:
        log_progress(assignment.pool, _summary(assignment, config))
    return assignments


def _summary(assignment: Assignment, config: LoadedConfig) -> str:
    if not assignment.build:
        return f"failed: {assignment.failure}"
    build, cases = assignment.build, counted(len(assignment.cases), "case")
    text = f"{cases} on the {build.kind} build {build.id}"
    if assignment.against:
        text += f", against {assignment.against.id}"
    if config.frameworks_left_out:
        text += f"; left out, since not installed: {', '.join(config.frameworks_left_out)}"
    return text
