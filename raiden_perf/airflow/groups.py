"""The task groups that put a night or a build check into any DAG."""

import contextlib
from collections.abc import Sequence
from typing import Any, cast

from airflow.sdk import TaskGroup, TriggerRule, XComArg, chain, task_group

from raiden_perf.airflow import tasks
from raiden_perf.airflow.settings import RETRIES
from raiden_perf.airflow.tasks import RESULTS, step
from raiden_perf.model.requests import BisectRequest, BuildCheckRequest, NightlyRequest
from raiden_perf.pipeline.order import STAGES

__all__ = ["RESULTS", "bisect", "build_check", "nightly"]

#: A value, a template, or the result of an earlier task.
Text = str | XComArg | None
_WHATEVER_HAPPENED = {"trigger_rule": TriggerRule.ALL_DONE}


def nightly(
    group_id: str | None = "nightly",
    *,
    pool: Text = None,
    suite: Text = None,
    build: Text = None,
    filter: Sequence[str] | XComArg | None = None,
    from_params: bool = False,
) -> TaskGroup:
    """Measure, store the results, and judge them against earlier nights.

    What is left out is each pool's own setting or, with `from_params`, the DAG's Param of that
    name. With no `group_id` the tasks go straight into the DAG.
    """
    arguments = {"pool": pool, "suite": suite, "build": build, "filter": filter}
    return _group(group_id, NightlyRequest.kind, arguments, from_params)


def build_check(
    group_id: str | None = "build_check",
    *,
    build: Text = None,
    against: Text = None,
    pool: Text = None,
    suite: Text = None,
    filter: Sequence[str] | XComArg | None = None,
    budget_s: float | XComArg | None = None,
    require_conclusive: bool | XComArg | None = None,
    tolerance_pct: float | XComArg | None = None,
    profile: bool | XComArg | None = None,
    from_params: bool = False,
) -> TaskGroup:
    """Measure a new build against a known one, in turns on the same hosts. See `nightly`."""
    if build is None and not from_params:
        raise TypeError("build_check needs the argument `build`, or from_params=True")
    arguments = {"build": build, "against": against, "pool": pool, "suite": suite}
    more = {"filter": filter, "budget_s": budget_s, "profile": profile}
    gate = {"require_conclusive": require_conclusive, "tolerance_pct": tolerance_pct}
    return _group(group_id, BuildCheckRequest.kind, arguments | more | gate, from_params)


def bisect(
    group_id: str | None = "bisect",
    *,
    good: Text = None,
    bad: Text = None,
    alert: int | XComArg | None = None,
    pool: Text = None,
    suite: Text = None,
    filter: Sequence[str] | XComArg | None = None,
    budget_s: float | XComArg | None = None,
    from_params: bool = False,
) -> TaskGroup:
    """Find the builds that brought a loss, between two or behind an alert. See `nightly`."""
    arguments = {"good": good, "bad": bad, "alert": alert, "pool": pool, "suite": suite}
    more = {"filter": filter, "budget_s": budget_s}
    return _group(group_id, BisectRequest.kind, arguments | more, from_params)


def _group(
    group_id: str | None, kind: str, arguments: dict[str, Any], from_params: bool
) -> TaskGroup:
    given = {name: value for name, value in arguments.items() if value is not None}
    with TaskGroup(group_id, default_args=RETRIES) if group_id else contextlib.nullcontext():
        targets = tasks.plan(kind, given, from_params)
        report = tasks.report()

        @task_group(group_id="pool")
        def measure(target: Any) -> None:
            openers = {stage[0] for stage in STAGES[kind][1:]}
            steps = [
                step(name, target, **(_WHATEVER_HAPPENED if name in openers else {}))
                for stage in STAGES[kind]
                for name in stage
            ]
            steps[-1].as_teardown(setups=steps[0].as_setup())
            chain(*steps, report)

        measure.expand(target=targets)
        chain(report, tasks.notify(), tasks.gate())
    return cast(TaskGroup, tasks.operator_of(report).task_group)
