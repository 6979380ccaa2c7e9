"""The `command` benchmark: any program, on one host or both, with its own figures."""

import hashlib
import importlib.util
import os
import re
import shutil
import socket
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from raiden_perf.coordination.addresses import family_of
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.base import Model
from raiden_perf.model.cases import BaseCase, Metric
from raiden_perf.model.counters import Counters
from raiden_perf.model.imports import ImportedValue
from raiden_perf.model.jobs import BUILD_DIR_VARIABLE, BUILD_USE_VARIABLE
from raiden_perf.model.members import Role, other_role
from raiden_perf.model.pools import Seconds
from raiden_perf.model.results import Better, Result, Subject
from raiden_perf.model.series import ANY_METRIC, Slot
from raiden_perf.timing.context import Context
from raiden_perf.timing.counters import HostCounters
from raiden_perf.timing.programs import Program
from raiden_perf.timing.software import record_digest

MAX_FIGURES = 1000
_PLACEHOLDER = re.compile(r"\{(port|peer|address|python)\}")
# A server that serves one client needs a moment to end, and its status counts if it does.
_SERVER_GRACE_S = 2
_BUILD_USE_FILE = ".uses-build"

Words = tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...]


class Port(Model):
    number: int


class Listening(Model):
    """The listening side's program is ready, or it has none."""


class Ended(Model):
    """This side's program has ended well, or it has none."""

    uses_build: bool = False
    code_digest: str = ""
    counters: Counters = {}


class CommandCase(BaseCase):
    """Any program, on either host or both. Its figures are read from what it prints."""

    model_config = ConfigDict(serialize_by_alias=True)

    paired = True
    verifies = False
    is_sliced = False
    runs_commands = True
    metrics = {ANY_METRIC: Metric("", "higher")}

    benchmark: Literal["command"] = "command"
    framework: None = None
    engine: Literal[""] = ""
    cache_mode: Literal[""] = ""  # type: ignore[assignment]
    title: str = Field(
        alias="name", pattern=r"^\w[\w .+=@:-]{0,99}$", description="Names its series."
    )
    sender: Words = Field(default=(), description="The sender's program and its arguments.")
    receiver: Words = Field(default=(), description="The receiver's.")
    listener: Role | Literal["neither"] = Field(
        default="receiver", description="Of two programs, the one that must listen first."
    )
    results_from: Role | None = Field(
        default=None, description="Whose output is read; of two programs, by default the caller's."
    )
    output: str | None = Field(
        default=None, min_length=1, description="A file to read in place of standard output."
    )
    units: dict[str, str] = Field(default={}, description="A metric's unit, if it gives none.")
    better: dict[str, Better] = Field(default={}, description="A metric's: higher or lower.")
    time_limit_s: Seconds = Field(default=600, description="How long a program may run.")

    @model_validator(mode="after")
    def _has_a_program_to_read(self) -> Self:
        if not (self.sender or self.receiver):
            raise ValueError("give sender, receiver or both, each a list of words")
        if not self.words(self.reporter):
            raise ValueError(f"results_from is the {self.reporter}, which has no program")
        return self

    def words(self, role: Role) -> Words:
        return self.sender if role == "sender" else self.receiver

    @property
    def has_two_programs(self) -> bool:
        return bool(self.sender and self.receiver)

    @property
    def server(self) -> Role | None:
        return self.listener if self.has_two_programs and self.listener != "neither" else None

    @property
    def reporter(self) -> Role:
        caller = other_role(self.server) if self.server else None
        return self.results_from or caller or ("sender" if self.sender else "receiver")

    def name_parts(self) -> list[str]:
        return [self.title]

    def _slots(self, side: Role) -> list[Slot]:
        return [self.slot(ANY_METRIC, "pair" if self.has_two_programs else self.reporter)]

    def subject_modules(self, engine: str) -> Sequence[str]:
        return ()

    def run(self, context: Context) -> Sequence[Result]:
        with tempfile.TemporaryDirectory(prefix="raiden-perf-") as folder:
            return _Side(self, context, Path(folder)).run()


class _Side:
    """One member's part in a case."""

    def __init__(self, case: CommandCase, context: Context, folder: Path) -> None:
        assert context.pair is not None
        self._case, self._context, self._pair, self._folder = case, context, context.pair, folder
        self._host = HostCounters(uses_network=case.has_two_programs)
        link = self._pair.links[0]
        own = Port(number=context.settings.data_port or _free_port(link.local.address))
        theirs = self._pair.swap(own)
        self._port = (own if context.role == (case.server or "receiver") else theirs).number
        values = {
            "port": str(self._port),
            "peer": link.remote.address,
            "address": link.local.address,
            "python": sys.executable,
        }
        self._words = [
            _PLACEHOLDER.sub(lambda match: values[match[1]], word)
            for word in case.words(context.role)
        ]

    def run(self) -> Sequence[Result]:
        case, pair = self._case, self._pair
        named = self._folder / case.output if case.output else None
        before = _modified_ns(named)
        with ExitStack() as stack:
            program = self._start(stack) if pair.role == case.server else None
            if program:
                self._await_listening(program)
            pair.swap(Listening())
            program = program or self._start(stack)
            theirs = self._await_ends(program)
            if pair.role != case.reporter:
                return ()
            assert program is not None
            if named and _modified_ns(named) == before:
                raise program.error(f"did not write {case.output}")
            values = self._read(program, named or program.stdout)
        return self._results(values, theirs)

    def _start(self, stack: ExitStack) -> Program | None:
        if not self._words:
            return None
        # A script expects its own folder on Python's path, which a worker's must not be.
        env = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
        env[BUILD_USE_VARIABLE] = str(self._folder / _BUILD_USE_FILE)
        return stack.enter_context(Program(self._words, self._folder, env, self._case.time_limit_s))

    def _await_listening(self, server: Program) -> None:
        has_port = any("{port}" in word for word in self._case.words(self._pair.role))
        port = self._port if has_port else None
        where = f"on port {port}" if port else "on any port"
        server.wait_until(lambda: server.is_listening(port), f"listen {where}")
        if server.has_ended():
            raise server.error(f"ended before it listened {where}")

    def _await_ends(self, program: Program | None) -> Ended:
        """Wait for both programs, and return the other side's word. Either's failure ends both."""
        peer, role = self._pair.peer, self._pair.role
        theirs = None
        if program:
            program.wait_until(peer.has_spoken, "end")
            if not program.has_ended():
                theirs = peer.receive(Ended)
                # A server whose output nobody reads may well serve for ever.
                may_stay = role == self._case.server and role != self._case.reporter
                until_s = time.monotonic() + _SERVER_GRACE_S
                program.wait_until(lambda: may_stay and time.monotonic() > until_s, "end")
        counters = self._counters() if program else {}
        peer.send(
            Ended(uses_build=self._uses_build(), code_digest=self._code_digest(), counters=counters)
        )
        return theirs or peer.receive(Ended)

    def _counters(self) -> Counters:
        return {str(self._context.member): self._host.counters()}

    def _read(self, program: Program, path: Path) -> list[ImportedValue]:
        # Imported here, since the scheduler loads this file too.
        from raiden_perf.importers.reading import read_records
        from raiden_perf.importers.source import Options, Source

        case = self._case
        source = Source(path, Options(name=case.title, units=case.units, directions=case.better))
        try:
            return list(read_records(source))
        except UsageError as error:
            problem = str(error).removeprefix(f"{path}: ")
            for flag, key in (("--unit", "`units`"), ("--better", "`better`")):
                problem = problem.replace(flag, key)
            what = case.output or "its standard output"
            raise program.error(f"gave no figure in {what}: {problem}") from None

    def _results(self, values: Sequence[ImportedValue], theirs: Ended) -> list[Result]:
        case = self._case
        by_metric = defaultdict(list)
        for value in values:
            key = value.series.key
            is_own = key.case_name == case.title
            by_metric[key.metric if is_own else f"{key.case_name}/{key.metric}"].append(value)
        if len(by_metric) > MAX_FIGURES:
            raise RunError(f"it gave {len(by_metric)} figures, and a case may have {MAX_FIGURES}")
        environment = values[0].import_run.environment or {"content": {}}
        version = str(environment["content"].get("version", ""))
        uses_build = theirs.uses_build or self._uses_build()
        digest = _digest(self._code_digest().encode(), theirs.code_digest.encode())
        built = _build_as_subject() if uses_build else None
        shared: dict[str, Any] = {
            **self._context.place,
            "link": self._pair.link_class(1) if case.has_two_programs else "",
            "parameters": case.parameters,
            "subject": built or self._program_as_subject(version, digest),
            "dependencies": {"programs": digest} if built else {},
            "uses_build": uses_build,
            "counters": theirs.counters | self._counters(),
        }
        [planned] = case.slots()
        return [
            Result(**planned.model_dump() | {"metric": metric}, **_figure(repeats), **shared)
            for metric, repeats in by_metric.items()
        ]

    def _files(self) -> list[Path]:
        """The executable, and the files among its arguments, such as a script."""
        found = (shutil.which(self._words[0]), *self._words[1:]) if self._words else ()
        named = [Path(word) for word in found if word and word.startswith("/")]
        return [path for path in named if os.path.isfile(path) and str(path) != self._case.output]  # noqa: PTH113

    def _uses_build(self) -> bool:
        build = os.environ.get(BUILD_DIR_VARIABLE)
        runs_it = bool(build) and any(path.is_relative_to(str(build)) for path in self._files())
        return runs_it or (self._folder / _BUILD_USE_FILE).exists()

    def _code_digest(self) -> str:
        """Of the executable, its scripts, and the package that `{python} -m` runs."""
        files = [path for path in self._files() if _is_code(path)]
        if self._words[:2] == [sys.executable, "-m"] and self._words[2:]:
            files += _package_files(self._words[2].partition(".")[0])
        # The build has a digest of its own.
        build = os.environ.get(BUILD_DIR_VARIABLE)
        return _digest(*(p.read_bytes() for p in files if not (build and p.is_relative_to(build))))

    def _program_as_subject(self, version: str, digest: str) -> Subject:
        files = [path for path in self._files() if _is_code(path)]
        origin = str(files[-1]) if files else self._words[0]
        return Subject(name=Path(origin).name, version=version, origin=origin, digest=digest)


def _build_as_subject() -> Subject | None:
    build = os.environ.get(BUILD_DIR_VARIABLE)
    if not build or not (info := next(Path(build).glob("*.dist-info"), None)):
        return None
    name, _, version = info.stem.partition("-")
    return Subject(name=name, version=version, origin=build, digest=record_digest(info))


def _package_files(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    if spec is None:
        return []
    folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return files or ([Path(spec.origin)] if spec.has_location and spec.origin else [])


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def _figure(repeats: Sequence[ImportedValue]) -> dict[str, Any]:
    """A figure that was given several times is their median, unless any of them is no value."""
    series = repeats[0].series
    described: dict[str, Any] = {"unit": series.unit, "better": series.better}
    if len({(each.series.unit, each.series.better) for each in repeats}) > 1:
        return described | {"status": "failed", "reason": "it was given in several units"}
    if absent := next((each for each in repeats if each.value is None), None):
        return described | {"status": "failed", "reason": absent.reason}
    value = statistics.median(each.value or 0.0 for each in repeats)
    return described | {"status": "ok", "value": value, "details": {"repeats": len(repeats)}}


def _is_code(path: Path) -> bool:
    """Other files among the arguments may be data, or what the program writes."""
    return os.access(path, os.X_OK) or path.suffix in (".py", ".sh")


def _modified_ns(path: Path | None) -> int | None:
    return path.stat().st_mtime_ns if path and path.exists() else None


def _free_port(address: str) -> int:
    with socket.socket(family_of(address)) as probe:
        probe.bind((address, 0))
        return int(probe.getsockname()[1])
