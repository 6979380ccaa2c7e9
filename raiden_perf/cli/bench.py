"""`raiden-perf bench`: one benchmark, with no Airflow and no database."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from raiden_perf.bench.by_hand import OneSide, open_checked_device, run_by_hand
from raiden_perf.bench.telemetry import append_to_log, telemetry_line
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.cli.bench_flags import (
    AbslCommand,
    Common,
    DeviceOption,
    Fields,
    JaxProcesses,
    Peering,
    with_flags,
)
from raiden_perf.cli.bench_input import choose_cases, worker_settings
from raiden_perf.cli.bench_output import describe_size, plan_table, print_case
from raiden_perf.cli.bench_sweep import Sweep, print_ranking
from raiden_perf.cli.common import print_json, stderr, stdout
from raiden_perf.cli.output_files import require_safe_output
from raiden_perf.coordination.addresses import join_address, split_address
from raiden_perf.coordination.nics import ALL, find_nic
from raiden_perf.devices import check_device
from raiden_perf.devices.host import bind_to_numa_node
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.cases import BASELINES, Case, benchmark_names, case_type
from raiden_perf.model.members import Role
from raiden_perf.model.results import Result, ResultDocument

TOKEN_VARIABLE = "RAIDEN_PERF_TOKEN"
_CONTROL_PORT = 50051

app = typer.Typer(no_args_is_help=True, help="Run one benchmark, with no Airflow and no database.")


def dma(
    fields: Fields,
    common: Common,
    device: DeviceOption = "cpu",
    telemetry_log_path: Annotated[
        Path | None, Option(help="Append a line of TPU Sync's JSONL for each case.")
    ] = None,
    locality: Annotated[str, Option(help="A label for that line.")] = "default",
) -> None:
    cases = choose_cases("dma", fields, common)

    def record(case: Case, results: Sequence[Result]) -> None:
        if telemetry_log_path is not None and isinstance(case, DmaCase):
            append_to_log(telemetry_log_path, telemetry_line(case, results, locality))

    if telemetry_log_path is not None and not common.dry_run:
        require_safe_output(telemetry_log_path, flag="--telemetry-log-path")
        append_to_log(telemetry_log_path, "")
    _run(cases, common, device, record=record)


def h2h(
    fields: Fields,
    peering: Peering,
    common: Common,
    peer_control_ip: Annotated[str, Option(help="--peer, but a receiver ignores it.")] = "",
) -> None:
    cases = choose_cases("h2h", fields, common)
    if peering.role and not peering.data:
        peering = replace(peering, data_interface=ALL)
    if peer_control_ip and peering.role != "receiver":
        peering = replace(peering, peer=peer_control_ip)
    side = _one_side(peering, default_port=9999)
    _run(cases, common, "cpu", peering, side and replace(side, calls_if_port_is_taken=True))


def d2d_read(
    fields: Fields,
    peering: Peering,
    processes: JaxProcesses,
    common: Common,
    device: DeviceOption = "cpu",
    enable_metrics: Annotated[
        bool, Option("--enable-metrics", help="Switch on TPU Sync's own telemetry.")
    ] = False,
    upstream_coordination: Annotated[
        bool,
        Option(
            "--upstream-coordination",
            help="A sender also serves TPU Sync's CoordinationService, which anyone may call.",
        ),
    ] = False,
) -> None:
    cases = choose_cases("d2d_read", fields, common)
    # As in TPU Sync's scripts, the sender always listens.
    if peering.role == "sender":
        peering = replace(peering, peer=None)
    side = _one_side(peering, _CONTROL_PORT)
    if side and side.role == "receiver" and side.peer_host is None:
        raise UsageError("the receiver needs --peer, the sender's HOST:PORT")
    if upstream_coordination:
        if side is None or side.peer_host is not None:
            raise UsageError("--upstream-coordination needs --role sender")
        if common.suite is None and len(cases) > 1:
            raise UsageError("--upstream-coordination serves one setting, not a list")
        side = replace(side, serves_upstream=True)
    if enable_metrics:
        os.environ["ENABLE_RAIDEN_METRICS"] = "true"
        if cases[0].engine != "tpu_sync":
            stderr.print("warning: --enable-metrics does nothing without --engine tpu_sync")
    if processes != JaxProcesses() and not common.dry_run:
        _start_jax_distributed(processes, cases[0].framework, device, side)
    _run(cases, common, device, peering, side)


#: These have the flags of TPU Sync's scripts too.
_LIKE_TPU_SYNCS_SCRIPTS: dict[str, Callable[..., None]] = {
    command.__name__: command for command in (dma, h2h, d2d_read)
}


def _command(benchmark: str) -> Callable[..., None]:
    def alone(fields: Fields, common: Common, device: DeviceOption = "cpu") -> None:
        _run(choose_cases(benchmark, fields, common), common, device)

    def paired(
        fields: Fields, peering: Peering, common: Common, device: DeviceOption = "cpu"
    ) -> None:
        side = _one_side(peering, _CONTROL_PORT)
        _run(choose_cases(benchmark, fields, common), common, device, peering, side)

    def broken() -> None:
        """Its plug-in does not load; run it to see why."""
        case_type(benchmark)

    try:
        kind = case_type(benchmark)
    except UsageError:
        return broken
    plain: Callable[..., None] = paired if kind.paired else alone
    return with_flags(kind, _LIKE_TPU_SYNCS_SCRIPTS.get(benchmark, plain))


def _add_commands() -> None:
    for benchmark in benchmark_names():
        command, dashed = _command(benchmark), benchmark.replace("_", "-")
        for name in dict.fromkeys((dashed, benchmark)):
            app.command(name, cls=AbslCommand, hidden=name != dashed)(command)


def _one_side(peering: Peering, default_port: int) -> OneSide | None:
    if peering.role is None:
        if peering.rank:
            raise UsageError("--rank needs --role sender or receiver")
        if peering.peer or peering.control or peering.tls_certificate or peering.tls_ca:
            raise UsageError("--peer, the control address and TLS need --role sender or receiver")
        return None
    host, port = None, peering.port or default_port
    if peering.peer is not None:
        host, port = split_address(peering.peer, port)
    return OneSide(
        role=parse(Role, peering.role, "--role"),
        address=find_nic(peering.control).address if peering.control else "",
        rank=peering.rank,
        port=port,
        peer_host=host,
        token=os.environ.get(TOKEN_VARIABLE, ""),
    )


def _start_jax_distributed(
    processes: JaxProcesses, framework: str | None, device: str, side: OneSide | None
) -> None:
    if processes.num_processes != 1 or processes.process_index not in (-1, 0):
        raise UsageError("each side is one process: use --num-processes 1 and --process-index 0")
    if processes.process_index == -1:
        return
    if framework != "jax" or side is None or processes.coordinator is None:
        raise UsageError("--process-index needs --framework jax, --role and --coordinator")
    check_device("jax", device)
    import jax

    jax.distributed.initialize(processes.coordinator, num_processes=1, process_id=0)


def _run(
    cases: Sequence[Case],
    common: Common,
    device_name: str,
    peering: Peering | None = None,
    side: OneSide | None = None,
    record: Callable[[Case, Sequence[Result]], None] = lambda case, results: None,
) -> None:
    settings = worker_settings(cases[0].framework, device_name, peering or Peering())
    if common.dry_run:
        _print_plan(cases, common.as_json)
        return
    if common.numa_node != -1:
        bind_to_numa_node(common.numa_node)
    device = open_checked_device(cases, settings, both_sides_here=side is None)
    # A suite's sizes are shown by --dry-run.
    sized = () if common.suite or common.as_json else cases
    for line in dict.fromkeys(filter(None, map(describe_size, sized))):
        stderr.print(line, soft_wrap=True)
    if side is not None:
        _announce(side)
    if common.suite is None and len(cases) > 1:
        sweep = Sweep(cases)
        _run_sweep(sweep, run_by_hand(sweep.runs, settings, device, side), common.as_json)
        return
    documents: list[ResultDocument] = []
    try:
        for number, document in enumerate(run_by_hand(cases, settings, device, side)):
            documents.append(document)
            record(cases[number], document.results)
            if not common.as_json:
                print_case(cases[number], document.results)
    finally:
        # Also when the peer is lost, so that the finished cases are not.
        results = tuple(result for document in documents for result in document.results)
        if common.as_json and documents:
            print_json(documents[0].model_copy(update={"results": results}).model_dump(mode="json"))
    if not documents:
        stderr.print("shut down by a client of TPU Sync's service, which reports no result")
    _require_success(results)


def _run_sweep(sweep: Sweep, running: Generator[ResultDocument, None, None], as_json: bool) -> None:
    with closing(running):
        for number, document in enumerate(running):
            _require_success(document.results)
            sweep.add(number, document.results)
    if as_json:
        whole = document.model_copy(update={"results": sweep.results()})
        print_json(whole.model_dump(mode="json") | {"ranking": sweep.ranking()})
    else:
        print_ranking(sweep.ranking())


def _print_plan(cases: Sequence[Case], as_json: bool) -> None:
    if not as_json:
        stdout.print(plan_table(cases))
        return
    keys = ("label", "payload_bytes", "memory_bytes")
    print_json([{key: getattr(case, key) for key in keys} for case in cases])


def _announce(side: OneSide) -> None:
    if side.peer_host is not None:
        stderr.print(f"calling {join_address(side.peer_host, side.port)}")
        return
    stderr.print(f"waiting on {join_address(side.address or '*', side.port)}")
    if not side.token:
        stderr.print(f"warning: anyone may connect; set ${TOKEN_VARIABLE} alike on both sides")


def _require_success(results: Sequence[Result]) -> None:
    """A baseline that the platform lacks is no failure."""
    bad = [
        result
        for result in results
        if result.status != "ok"
        and not (result.status == "unsupported" and result.engine in BASELINES)
    ]
    if bad:
        raise RunError(f"{bad[0].benchmark} {bad[0].case_name} is {bad[0].status}: {bad[0].reason}")


_add_commands()
