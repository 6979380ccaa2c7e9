"""What `h2h_benchmark_runner --json` prints, named from its facts as `bench h2h` would name it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, StrictBool

from raiden_perf import plugins
from raiden_perf.importers import result_document
from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Source
from raiden_perf.model.cases import BaseCase, Count
from raiden_perf.model.imports import ImportedValue
from raiden_perf.model.naming import cpu_class, link_class, pair_class
from raiden_perf.model.pools import WorkerSettings

FORMAT = "h2h_benchmark_runner"


class _Cpu(BaseModel):
    model: str
    architecture: str
    cores: Count


class _Machine(BaseModel):
    cpu: _Cpu

    @property
    def hardware(self) -> str:
        return cpu_class(self.cpu.model or self.cpu.architecture, self.cpu.cores)


class _Environment(_Machine):
    """The side that printed it, with its peer under the peer's role."""

    sender: _Machine | None = None
    receiver: _Machine | None = None


class _Parameters(BaseModel):
    num_layers: Count
    num_blocks: Count
    block_size: Count
    parallelism: Count
    scatter: StrictBool
    busy_poll: StrictBool


class _Details(BaseModel):
    links: list[object] = Field(min_length=1)
    loopback: StrictBool


class _Result(BaseModel):
    parameters: _Parameters
    details: _Details


class _Output(BaseModel):
    environment: _Environment
    results: list[_Result]


def recognises(document: Document) -> bool:
    """Release 0.1.0's runner reported no facts, so its output is read as any result document."""
    environment = result_document.recognises(document) and document.data.get("environment")
    return (
        isinstance(environment, dict)
        and environment.get("program") == FORMAT
        and "cpu" in environment
    )


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    result_document.require_version(document, "schema_version")
    output = document.parse(_Output)
    results = [
        printed | _series_fields(result, output.environment)
        for printed, result in zip(document.data["results"], output.results, strict=True)
    ]
    named = replace(document, data=document.data | {"results": results})
    return result_document.read(source, named)


def _series_fields(result: _Result, machine: _Environment) -> dict[str, Any]:
    # Not validated as a case, since the runner allows more streams than a suite does.
    benchmark = plugins.load("benchmark", "h2h", BaseCase)
    case = benchmark.model_construct(**result.parameters.model_dump())
    sender, receiver = machine.sender or machine, machine.receiver or machine
    links, is_loopback = result.details.links, result.details.loopback
    return case.slots()[0].model_dump() | {
        "parameters": case.parameters,
        "hardware": pair_class(sender.hardware, receiver.hardware),
        "link": link_class(WorkerSettings().link, len(links), is_loopback=is_loopback),
    }
