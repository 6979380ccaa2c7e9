"""The process that does one stage: see `raiden_perf.bench.worker.stages`."""

import gc
import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import NoReturn

from raiden_perf.bench.environment import describe_environment
from raiden_perf.bench.side import describe_error, document, run_alone, take_turns
from raiden_perf.bench.worker import checks
from raiden_perf.bench.worker.stages import Event, Stage, probed_frameworks
from raiden_perf.bench.worker.supervisor import LOG_FORMAT, describe_write_error
from raiden_perf.coordination.caller import call
from raiden_perf.coordination.group import Group, greet, terms_of
from raiden_perf.coordination.listener import Listener
from raiden_perf.coordination.peer import Peer
from raiden_perf.devices import open_device
from raiden_perf.errors import ExitStatus, RaidenPerfError, RunError
from raiden_perf.files import write_atomically
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import RESULTS_DIR, Finding
from raiden_perf.model.results import Result, ResultDocument
from raiden_perf.processes import die_with_parent
from raiden_perf.resources import PACKAGE_DIR, measuring_code_digest
from raiden_perf.timing.context import Context

log = logging.getLogger(__name__)

Emit = Callable[[Event], object]


def main() -> None:
    die_with_parent(int(sys.argv[2]))
    token = sys.stdin.readline().removesuffix("\n")
    run_and_exit(Stage.model_validate_json(sys.stdin.readline()), token, int(sys.argv[1]))


@cache
def preload() -> None:
    """Do what every forked child would. It loads no engine, no framework and no case's memory."""
    import numpy.ma  # noqa: F401 (NumPy's quantiles load it)

    describe_environment()
    measuring_code_digest()
    gc.freeze()


def run_and_exit(stage: Stage, token: str, events_descriptor: int) -> NoReturn:
    # What is loaded stays, so the collection before each case need not walk it.
    gc.freeze()
    gc.enable()
    events = os.fdopen(events_descriptor, "w", buffering=1)
    os.set_inheritable(events.fileno(), False)

    def emit(event: Event) -> None:
        events.write(event.model_dump_json() + "\n")

    if stage.folder is not None:
        logging.basicConfig(format=LOG_FORMAT)
        logging.getLogger("raiden_perf").setLevel(logging.INFO)
        log.info("%s runs %s for %s", sys.executable, PACKAGE_DIR, stage.framework)
    status = ExitStatus.FAILED
    try:
        run_stage(stage, token, emit)
        status = ExitStatus.OK
    except KeyboardInterrupt:
        emit(Event(error="interrupted"))
    except Exception as error:
        if not isinstance(error, RaidenPerfError):
            log.exception("the stage failed")
        emit(Event(error=describe_error(error)))
    # Unloading a framework takes a second, and a failed engine's threads may never end.
    os._exit(status)


def run_stage(stage: Stage, token: str, emit: Emit) -> None:
    job = stage.job
    device_name = job.settings.devices.get(stage.framework, "cpu")
    if stage.kind == "probe":
        _emit_all(checks.check_opens(stage.framework, device_name), emit)
        return
    cases = {index: job.cases[index] for index in stage.indexes}
    # The members meet before a framework loads, so that its slow start is not taken for silence.
    with ExitStack() as stack:
        peers = _meet(stage, token, stack)
        group = greet(peers, job, list(cases.values()), token, describe_environment())
        if stage.kind == "preflight":
            group.agree_on_findings([*stage.findings, *_emit_all(_preflight(stage, group), emit)])
        opened = list(checks.check_opens(stage.framework, device_name))
        if job.preflight and stage.framework not in probed_frameworks(job):
            _emit_all(opened, emit)
        group.agree_on_findings(opened)
        device = open_device(stage.framework, device_name)
        for index, case in cases.items():
            emit(Event(started=case.label))
            keep_corrupt = partial(_write_corrupt, stage, index)
            context = Context(
                job.member, device, job.settings, keep_corrupt=keep_corrupt, profile=job.profile
            )
            for found in _run_case(case, group, context):
                _write(stage, f"{index:05}", found)
            emit(Event(finished=case.label))


def _run_case(case: Case, group: Group, context: Context) -> Iterator[ResultDocument]:
    """Two machines cannot disturb each other, so neither waits for its turn at work of its own."""
    has_own_machine = group.pair and not group.pair.shares_machine
    if case.paired or not has_own_machine or context.role not in case.roles:
        yield from take_turns(case, group, context)
        return
    yield document(run_alone(case, context), context)
    # As often as the members that take turns.
    for _ in case.roles:
        group.barrier()


def _meet(stage: Stage, token: str, stack: ExitStack) -> list[Peer]:
    job, terms, timeout_s = stage.job, terms_of(stage.job, token), stage.meeting_timeout_s
    if stage.peer_address is not None:
        return [stack.enter_context(call(stage.peer_address, job.control_port, terms, timeout_s))]
    callers = len(job.members) - 1
    listener = stack.enter_context(Listener(job.address, job.control_port, terms, callers))
    peers = []
    for _ in range(callers):
        peer = listener.accept(timeout_s)
        assert peer is not None, "nothing tells a worker's listener to give up"
        peers.append(stack.enter_context(peer))
    return peers


def _preflight(stage: Stage, group: Group) -> Iterator[Finding]:
    job = stage.job
    assert stage.folder is not None
    for framework in job.frameworks:
        if framework not in probed_frameworks(job):
            yield from checks.check_installed(framework, "cpu")
    yield from checks.check_host(job.cases + job.later_cases, group, stage.folder)


def _emit_all(findings: Iterable[Finding], emit: Emit) -> list[Finding]:
    emitted = []
    for finding in findings:
        emit(Event(finding=finding))
        emitted.append(finding)
    return emitted


def _write_corrupt(stage: Stage, index: int, result: Result) -> None:
    """The process may die before the case's own document, which sorts first, is written."""
    _write(stage, f"{index:05}_corrupt_{secrets.token_hex(4)}", ResultDocument(results=(result,)))


def _write(stage: Stage, name: str, document: ResultDocument) -> None:
    if stage.folder is None:
        return
    for result in document.results:
        if result.status in ("failed", "corrupt"):
            log.warning(
                "%s %s is %s: %s", result.engine, result.metric, result.status, result.reason
            )
    path = stage.folder / RESULTS_DIR / f"{name}.json"
    try:
        write_atomically(path, document.model_dump_json())
    except OSError as error:
        raise RunError(describe_write_error(path, error)) from None
