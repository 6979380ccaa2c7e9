"""The flags of `raiden-perf bench`, in groups that its commands share."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from raiden_perf.cli.case_flags import case_flags
from raiden_perf.cli.common import JsonOption
from raiden_perf.model.cases import BaseCase


@dataclass(frozen=True)
class Common:
    suite: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="Run a suite's cases of this benchmark, in place of one."),
    ] = None
    filters: Annotated[
        list[str] | None,
        Option("--filter", help="Only cases whose label holds this text; * is any. Repeatable."),
    ] = None
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would run, and the memory that it needs.")
    ] = False
    as_json: JsonOption = False
    cache_mode: Annotated[
        str | None,
        Option(metavar="warm|rotate|flush|both", help="Default: warm; rotate for attention."),
    ] = None
    rotating_buffer_size: Annotated[
        int | None,
        Option(help="Rotate through this many sets of buffers; 0 is off. Default: by the cache."),
    ] = None
    l2_flush: Annotated[
        bool, Option("--l2-flush", help="Flush the cache before each call, outside the timer.")
    ] = False
    samples: Annotated[
        int | None,
        Option(
            "--benchmark-runs",
            "--iterations",
            min=1,
            help="Take exactly this many samples. Default: at least 10 (h2h: 50), and more until "
            "the interval is tight or the budget is spent.",
        ),
    ] = None
    budget_s: Annotated[float | None, Option(help="The time budget of a case. Default: 2.")] = None
    numa_node: Annotated[int, Option(help="Run on this node's cores and memory; -1 is any.")] = -1


DeviceOption = Annotated[str, Option(help="cpu; tpu or gpu with jax; tpu, xla or cuda with torch.")]
#: The fields of the case that the user has set.
Fields = dict[str, Any]


@dataclass(frozen=True)
class Peering:
    role: Annotated[
        str | None,
        Option(metavar="sender|receiver", help="Be one side. Default: both, on loopback."),
    ] = None
    rank: Annotated[
        int, Option(min=0, help="Which of several senders or receivers to be, from 0.")
    ] = 0
    peer: Annotated[
        str | None,
        Option(metavar="HOST[:PORT]", help="Call the other side here, in place of listening."),
    ] = None
    port: Annotated[
        int | None,
        Option(
            "--grpc-port",
            "--peer-control-port",
            min=1,
            max=65535,
            help="The control port. Default: 9999 for h2h, 50051 for d2d-read.",
        ),
    ] = None
    control_interface: Annotated[str, Option(help="Listen only there. Default: everywhere.")] = ""
    control_ip: Annotated[str, Option(help="The same, by its address.")] = ""
    data_interface: Annotated[
        str,
        Option(
            help="The NICs for data, with commas, or `all` to discover them. "
            "Default: all for h2h, and that of the control connection for d2d-read.",
        ),
    ] = ""
    data_ip: Annotated[str, Option(help="The same, by their addresses.")] = ""
    data_port: Annotated[int, Option(min=0, max=65535, help="0 is any free port.")] = 0
    congestion_control: Annotated[str | None, Option(help="Default: the system's.")] = None
    timeout_s: Annotated[
        float, Option(help="How long to wait for the other side, and for one transfer.")
    ] = 120
    tls_certificate: Annotated[Path | None, Option(help="The listener's, in PEM.")] = None
    tls_key: Annotated[Path | None, Option(help="The listener's, in PEM.")] = None
    tls_ca: Annotated[Path | None, Option(help="Who signed the certificate, for the caller.")] = (
        None
    )

    @property
    def control(self) -> str:
        return self.control_interface or self.control_ip

    @property
    def data(self) -> str:
        return self.data_interface or self.data_ip


@dataclass(frozen=True)
class JaxProcesses:
    coordinator: Annotated[str | None, Option(help="The address for jax.distributed.")] = None
    process_index: Annotated[int, Option(help="-1 does not start jax.distributed.")] = -1
    num_processes: Annotated[int, Option(help="Only 1, as in TPU Sync's script.")] = 1


def with_flags(kind: type[BaseCase], command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of the case, and of each dataclass parameter, as flags."""
    declared = dict(inspect.signature(command).parameters)
    del declared["fields"]
    groups = {
        name: parameter.annotation
        for name, parameter in declared.items()
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
    }
    flat = {name: parameter for name, parameter in declared.items() if name not in groups}
    for group in groups.values():
        flat |= inspect.signature(group).parameters
    # A field with the name of a common flag can be set only in a suite.
    of_case = [flag for flag in case_flags(kind) if flag.key not in flat]
    parameters = [*(flag.parameter for flag in of_case), *flat.values()]

    def run(**flags: Any) -> None:
        for name, group in groups.items():
            flags[name] = group(*(flags.pop(field.name) for field in dataclasses.fields(group)))
        given = {flag: value for flag in of_case if (value := flags.pop(flag.key)) is not None}
        values = {flag.key: flag.read(value) for flag, value in given.items()}
        command(fields={key: each for key, each in values.items() if each is not None}, **flags)

    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = kind.__doc__
    return run


class AbslCommand(TyperCommand):
    """Takes switches as TPU Sync's scripts do too: `--flag=true`, `--flag=false` and `--noflag`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spellings: dict[str, list[str]] = {}
        for parameter in self.params:
            for flag in parameter.opts if getattr(parameter, "is_flag", False) else ():
                spellings |= {f"{flag}={value}": [flag] for value in ("true", "1")}
                spellings |= {f"{flag}={value}": [] for value in ("false", "0")}
                spellings[f"--no{flag[2:]}"] = []
        words = [word for arg in args for word in spellings.get(arg.lower(), [arg])]
        return super().parse_args(ctx, words)
