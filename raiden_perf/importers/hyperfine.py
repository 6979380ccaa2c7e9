"""hyperfine's `--export-json`: each command's median time."""

from collections.abc import Iterator

from pydantic import BaseModel

from raiden_perf.importers.bare_values import BareValue, Number
from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source

FORMAT = "hyperfine"


class _Result(BaseModel):
    command: str
    median: Number
    #: None for a run that a signal ended.
    exit_codes: list[int | None] = []
    parameters: dict[str, str | float] = {}


class _File(BaseModel):
    results: list[_Result]


def recognises(document: Document) -> bool:
    results = document.data["results"] if document.has("results") else None
    first = results[0] if isinstance(results, list) and results else None
    return isinstance(first, dict) and {"command", "median"} <= first.keys()


def values(source: Source, document: Document) -> Iterator[BareValue]:
    for result in document.parse(_File).results:
        # A parameter may be one of the set-up alone, and so not show in the command.
        name = "/".join([result.command, *(f"{k}={v}" for k, v in result.parameters.items())])
        failed = sum(code != 0 for code in result.exit_codes)
        outcome = Figure("failed", reason=f"{failed} of its runs failed") if failed else None
        yield BareValue(name, "time", result.median, "s", None, document.line, outcome)
