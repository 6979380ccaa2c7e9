"""From a request to what each pool must measure."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from raiden_perf import plugins
from raiden_perf.analysis import last_good_build
from raiden_perf.builds import resolving
from raiden_perf.builds.sources import Source, parse_source
from raiden_perf.errors import RaidenPerfError, UsageError, suggest
from raiden_perf.model.base import parse
from raiden_perf.model.builds import DEFAULT_KEY, UNRESOLVED, Build, BuildChoice, build_key
from raiden_perf.model.cases import Case
from raiden_perf.model.config import LoadedConfig, load_config
from raiden_perf.model.providers import Pool
from raiden_perf.model.requests import (
    BisectRequest,
    BuildCheckRequest,
    NightlyRequest,
    Request,
    Selection,
)
from raiden_perf.model.runs import RunKind
from raiden_perf.model.suites import FRAMEWORKS, Suite, bundled_suites, load_suite
from raiden_perf.model.words import counted
from raiden_perf.pipeline import drivers
from raiden_perf.pipeline.allowing import (
    allowed_source,
    locate_suite,
    require_allowed_suite,
    require_no_near_miss,
)
from raiden_perf.pipeline.bisect_ranges import BuildRange, find_range
from raiden_perf.pipeline.estimating import (
    Estimate,
    estimate_build_check,
    estimate_night,
    require_within_cap,
)
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.pipeline.publishing import config_or_defaults, noting_loss, publish
from raiden_perf.status import Concern, State, Status
from raiden_perf.status.runs import save_status
from raiden_perf.store import Store, StoreError, open_store
from raiden_perf.store.operations import Assignment
from raiden_perf.store.runs import plan_slots, start_run


def name_run(kind: str, started_at: datetime, key: str) -> str:
    digest = hashlib.sha256(key.encode()).hexdigest()[:6]
    return f"{kind.replace('_', '-')}-{started_at.astimezone(UTC):%Y%m%d-%H%M%S}-{digest}"


def suite_of(config: LoadedConfig, pool: Pool, request: Request) -> str:
    """A bundled suite's name, or a path."""
    default = "tpu" if pool.has_accelerator else "cpu"
    return locate_suite(config, request.suite or pool.suite or default)


def cases_of(config: LoadedConfig, name: str, request: Request) -> tuple[Case, ...]:
    pool = config.pools[name]
    location = suite_of(config, pool, request)
    suite = load_suite(location)
    require_allowed_suite(config, location, suite)
    cases = suite.cases(pool.frameworks, request.filter or ())
    cases = _that_fit(name, pool, cases, is_bundled=location in bundled_suites())
    if not cases:
        raise UsageError(
            f"the suite {suite.name} has no case for the frameworks of the pool {name}"
        )
    _check_keys(name, pool, suite, cases if not (request.suite or request.filter) else None)
    if isinstance(request, BuildCheckRequest):
        # The frameworks' own copies would only lengthen every round.
        return tuple(case.without_controls() for case in cases)
    return cases


def _that_fit(name: str, pool: Pool, cases: Sequence[Case], is_bundled: bool) -> tuple[Case, ...]:
    """A bundled suite serves pools of any size. A user's own case is never left out."""
    fitting = tuple(case for case in cases if set(case.members) <= set(pool.members))
    for case in cases if not (is_bundled and fitting) else ():
        if absent := set(case.members) - set(pool.members):
            raise UsageError(f"{case.label} needs a {min(absent)}, which the pool {name} lacks")
    return fitting


def sources_of(pool: Pool, cases: Sequence[Case]) -> dict[str, str | None]:
    """What the pool names as the build of these cases, by `build_key`. None is `installed`."""
    keys = (build_key(case.engine, case.framework, pool.builds) for case in cases)
    return {key: pool.builds.get(key, pool.build) for key in keys}


def keys_replaced(
    config: LoadedConfig, name: str, cases: Sequence[Case], package: str
) -> list[str]:
    """Which of a pool's builds give way to one that a run names: those of the same package.

    If there is none, the pool's `build` does, or the only build that these cases have.
    """
    sources = sources_of(config.pools[name], cases)
    if len(sources) == 1:
        return list(sources)
    packages = {
        key: resolving.package_at(parse_source(text, config.folder), config.builds)
        for key, text in sources.items()
        if text
    }
    if same := [key for key in packages if package and packages[key] == package]:
        return same
    if DEFAULT_KEY not in sources:
        raise UsageError(
            f"the pool {name} has builds for {' and '.join(sources)}, and the one named is of "
            "another package; use a filter to select the cases of the one that it replaces"
        )
    return [DEFAULT_KEY]


def _check_keys(name: str, pool: Pool, suite: Suite, all_cases: Sequence[Case] | None) -> None:
    """`all_cases` are those of the pool's own nights, if this is one."""
    known = {*FRAMEWORKS, *plugins.names("engine"), *(case.engine for case in suite.all_cases)}
    known -= {DEFAULT_KEY}
    for key in pool.builds:
        if key not in known:
            problem = f"'{key}' is neither an engine nor a framework; {suggest(key, known)}"
            raise UsageError(f"pools.{name}.builds: {problem}")
        if all_cases is not None and key not in sources_of(pool, all_cases):
            raise UsageError(
                f"pools.{name}.builds: no case of {suite.name} would run that of {key}"
            )


@dataclass
class Planner:
    """Resolves each source once, so that all pools of a run get the same build."""

    store: Store
    config: LoadedConfig
    request: Request
    #: Of a bisection, whose `request` is then the build check of its two ends.
    build_range: BuildRange | None = None
    _resolved: dict[Source, Build | RaidenPerfError] = field(default_factory=dict)

    def builds_of(self, name: str) -> tuple[BuildChoice, ...]:
        """The builds to measure. A build check leaves out the cases that keep the pool's own."""
        pool, request = self.config.pools[name], self.request
        cases = cases_of(self.config, name, request)
        named = self.build(request.build, pool) if request.build else None
        replaced = (
            keys_replaced(self.config, name, cases, resolving.package_of(named)) if named else []
        )
        keys: dict[tuple[Build, Build | None], list[str]] = {}
        errors: dict[str, RaidenPerfError] = {}
        for key, text in sources_of(pool, cases).items():
            if named and key in replaced:
                keys.setdefault((named, self._against(name, key, named)), []).append(key)
            elif not isinstance(request, BuildCheckRequest):
                try:
                    build = self.build(text, pool) if text else resolving.installed_build(pool)
                    keys.setdefault((build, None), []).append(key)
                except StoreError:
                    raise
                except RaidenPerfError as error:
                    errors[key] = error
        if errors and not keys:
            raise next(iter(errors.values()))
        return (
            *(BuildChoice(keys=tuple(own), build=b, against=a) for (b, a), own in keys.items()),
            *(BuildChoice(keys=(k,), build=UNRESOLVED, failure=str(e)) for k, e in errors.items()),
        )

    def _against(self, name: str, key: str, build: Build) -> Build | None:
        if not isinstance(self.request, BuildCheckRequest):
            return None
        pool = self.config.pools[name]
        against = self.request.against or last_good_build(self.store, name, key, pool.builds)
        if not against:
            raise UsageError(
                f"the pool {name} has had no good night{key and f' of {key}'} yet; "
                "name a build to compare with"
            )
        if not self.request.against and against == build.id:
            raise UsageError(f"{against} is the last good night's build too; name another")
        return self.build(against, pool)

    def build(self, text: str, pool: Pool) -> Build:
        source = allowed_source(self.config, text)
        if source.kind == "name":
            return self._named_build(source.location, pool)
        if source not in self._resolved:
            try:
                self._resolved[source] = resolving.resolve(source, self.config.builds)
            except RaidenPerfError as error:
                # A recipe may take hours to fail.
                self._resolved[source] = error
        if isinstance(found := self._resolved[source], RaidenPerfError):
            raise found
        return found

    def _named_build(self, name: str, pool: Pool) -> Build:
        if name == "installed":
            return resolving.installed_build(pool)
        if build := resolving.runnable_build(self.store, name, pool):
            return build
        if resolving.known_build(self.store, name):
            raise UsageError(f"the build {name} is no longer kept; name its wheel or its commit")
        require_no_near_miss(self.config, name)
        if not isinstance(self.request, BuildCheckRequest) and not (pool.build or pool.builds):
            return resolving.installed_build(pool, label=name)
        raise UsageError(
            f"no build has the id '{name}', and nothing is installed by name from an index; "
            "give a wheel, git+URL@REVISION, env:PYTHON, image:NAME or `installed`"
        )

    def mistake_in_request(self, name: str) -> str:
        """What keeps a pool from this request, unless it would keep it from its own night too."""
        request, pool = self.request, self.config.pools[name]
        try:
            for text in (request.build, getattr(request, "against", None)):
                if text and allowed_source(self.config, text).kind == "name":
                    self.build(text, pool)
        except UsageError as error:
            return str(error)
        try:
            if not request.suite:
                cases_of(self.config, name, NightlyRequest())
        except UsageError:
            return ""
        try:
            cases_of(self.config, name, request)
        except UsageError as error:
            return str(error)
        return ""

    def _estimate(self, name: str, cases: Sequence[Case]) -> Estimate:
        pool = self.config.pools[name]
        if isinstance(self.request, BuildCheckRequest):
            return estimate_build_check(pool, self.request.budget_s)
        return estimate_night(self.store, name, pool, cases)

    def assignment(self, run_id: str, name: str) -> Assignment:
        pool = self.config.pools[name]
        request = self.request
        budget_s = pool.confirm_budget_s
        if isinstance(request, BuildCheckRequest):
            budget_s = request.budget_s
        suite = suite_of(self.config, pool, request)
        assignment = Assignment(
            run_id=run_id,
            pool=name,
            # A source that is refused for its credentials must not be stored either.
            settings=pool.model_copy(update={"build": None, "builds": {}}),
            budget_s=budget_s,
            named_suite=suite if suite != suite_of(self.config, pool, NightlyRequest()) else "",
            filtered=bool(request.filter),
        )
        if isinstance(request, BuildCheckRequest):
            gate = request.model_dump(include={"require_conclusive", "tolerance_pct", "profile"})
            assignment = assignment.model_copy(update=gate)
        cases: tuple[Case, ...] = ()
        try:
            cases = cases_of(self.config, name, request)
            if pool.max_chip_hours is not None:
                require_within_cap(name, pool, self._estimate(name, cases))
            builds = self.builds_of(name)
        except StoreError:
            raise
        except RaidenPerfError as error:
            # One pool's missing suite or build does not cost the others their night.
            failure = {"failure": str(error), "failure_kind": error.kind}
            return assignment.model_copy(update={"cases": cases, **failure})
        for choice in (each for each in builds if not each.failure):
            for used in filter(None, (choice.against, choice.build)):
                resolving.remember(self.store, used)
        keys = {key for choice in builds for key in choice.keys}
        cases = tuple(c for c in cases if build_key(c.engine, c.framework, pool.builds) in keys)
        if self.build_range:
            cases = self.build_range.cases_among(cases)
        return assignment.model_copy(update={"cases": cases, "builds": builds})


def plan_run(run_id: str, request_type: type[Selection], params: Mapping[str, object]) -> list[str]:
    """Record a run and its assignments, once, and return the names of its pools."""
    kind = cast(RunKind, request_type.kind)
    pool = params.get("pool")
    noting = noting_loss(pool if isinstance(pool, str) else None, run_id=run_id)
    with noting if kind == "nightly" else contextlib.nullcontext(), open_store() as store:
        drivers.register_run(run_id)
        with store.read() as connection:
            assignments = Assignment.read(connection, run_id=run_id)
        try:
            if not assignments:
                planner = _planner(store, request_type, params)
                assignments = record_plan(planner, run_id)
        except StoreError:
            raise
        except RaidenPerfError as error:
            state: State = "refused" if isinstance(error, _RefusedError) else "failed"
            with store.write() as connection:
                start_run(connection, run_id, kind)
                save_status(connection, run_id, Status((Concern(state, "", str(error)),), {}))
            publish(store, config_or_defaults())
            raise
        # From here on the first screen says "unfinished", however the run is ended.
        publish(store, config_or_defaults())
    return [assignment.pool for assignment in assignments]


class _RefusedError(UsageError):
    """The mistake is in a run's own parameters, and says nothing of any pool."""


def _planner(store: Store, request_type: type[Selection], params: Mapping[str, object]) -> Planner:
    config = load_config()
    try:
        request: Request | BisectRequest = parse(request_type, dict(params), "the run's parameters")
        build_range = None
        if isinstance(request, BisectRequest):
            build_range, request = find_range(store, config, request)
        planner = Planner(store, config, request, build_range)
        mistakes = [planner.mistake_in_request(name) for name in config.select_pools(request.pool)]
    except UsageError as error:
        raise _RefusedError(str(error)) from error
    if all(mistakes):
        raise _RefusedError(mistakes[0])
    return planner


def record_plan(planner: Planner, run_id: str) -> list[Assignment]:
    config, request = planner.config, planner.request
    pools = config.select_pools(request.pool)
    assignments = [planner.assignment(run_id, name) for name in pools]
    suites = {Path(suite_of(config, pool, request)).stem for pool in pools.values()}
    kind = BisectRequest.kind if planner.build_range else request.kind
    with planner.store.write() as connection:
        start_run(connection, run_id, cast(RunKind, kind), suite=", ".join(sorted(suites)))
        for assignment in assignments:
            assignment.add(connection)
            slots = [slot for case in assignment.cases for slot in case.slots()]
            plan_slots(connection, run_id, assignment.pool, slots)
            if planner.build_range and assignment.build and assignment.against:
                ends = (assignment.against.id, assignment.build.id)
                planner.build_range.add(connection, assignment, *ends)
    for assignment in assignments:
        log_progress(assignment.pool, _summary(assignment, config))
    return assignments


def _summary(assignment: Assignment, config: LoadedConfig) -> str:
    if assignment.failure:
        return f"failed: {assignment.failure}"
    parts = []
    for choice in assignment.builds:
        cases = counted(len(assignment.cases_of(choice)), "case")
        against = f", against {choice.against.id}" if choice.against else ""
        build = f"the {choice.build.kind} build {choice.build.id}{against}"
        parts.append(
            f"no build for {cases}: {choice.failure}" if choice.failure else f"{cases} on {build}"
        )
    text = "; ".join(parts)
    if config.frameworks_left_out:
        text += f"; left out, since not installed: {', '.join(config.frameworks_left_out)}"
    return text
