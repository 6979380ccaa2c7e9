"""`{"name", "value", "unit"}` objects: the custom format of github-action-benchmark."""

from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict

from raiden_perf.importers.bare_values import BareValue, Number, note_left_out
from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Source, tidy

FORMAT = "name_value"


class _Entry(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    value: Number
    unit: str | None = None
    #: Free text for a chart's tooltip.
    range: object = None
    extra: object = None


def recognises(document: Document) -> bool:
    return document.has("name", "value") or document.has("name", "unit")


def values(source: Source, document: Document) -> Iterator[BareValue]:
    document.require_unique_keys()
    entry = document.parse(_Entry)
    note_left_out(source, entry)
    name = tidy(entry.name)
    # The action takes the direction from its workflow, so the file has none.
    case_name = source.options.name or name
    yield BareValue(case_name, name, entry.value, tidy(entry.unit or ""), None, document.line)
