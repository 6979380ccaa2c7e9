"""Recognising a file by its content, and handing it to its reader."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import TextIO

from raiden_perf.errors import UsageError
from raiden_perf.importers import (
    action_benchmark,
    bare_values,
    bencher,
    export,
    google_benchmark,
    google_benchmark_csv,
    h2h_runner,
    hyperfine,
    iperf3,
    name_value,
    nccl_tests,
    nixlbench,
    nvbandwidth,
    pytest_benchmark,
    result_document,
    tpu_gating,
    tpu_record,
    tpu_telemetry,
    vllm_serving,
)
from raiden_perf.importers.csv import history
from raiden_perf.importers.documents import Document, documents, is_json
from raiden_perf.importers.source import BadInputError, Source
from raiden_perf.importers.text import MAX_TEXT_CHARS, UnknownFormatError, checked, open_text
from raiden_perf.model.imports import EXPORT_VERSION_KEY, ImportedValue
from raiden_perf.model.words import counted

#: Each has a `FORMAT`, `recognises(document)` and `read(source, document)`. The first that
#: recognises a document reads it.
_JSON_READERS = (
    # First, since its keys are the user's own names, which may be another format's keys.
    bencher,
    h2h_runner,
    hyperfine,
    result_document,
    tpu_telemetry,
    tpu_record,
    tpu_gating,
    pytest_benchmark,
    google_benchmark,
    iperf3,
    nvbandwidth,
    vllm_serving,
    action_benchmark,
    name_value,
)
#: Each has a `FORMAT`, `recognises(text)` and `read(source, text)`.
_TEXT_READERS = (google_benchmark_csv, nixlbench, nccl_tests)
#: These have `values(source, document)` in place of `read`: a file's documents make one run.
_BARE_READERS = (bencher, hyperfine, name_value)
#: What a logging library calls the text of a record that it writes as JSON.
_MESSAGE_KEYS = ("message", "msg", "event")


def read_records(source: Source) -> Iterator[ImportedValue]:
    """A file's measurements. A fault may follow some of them, so store them in a transaction."""
    is_empty = True
    try:
        with open_text(source.path, source.options.encoding) as file:
            for record in _read(source, file):
                is_empty = False
                yield record
        if is_empty:
            raise BadInputError("it holds no results")
    except UnknownFormatError as error:
        readers = (*_JSON_READERS, *_TEXT_READERS, history)
        known = ", ".join(sorted({each.FORMAT for each in readers}))
        problem = f"{error}. Its format is unknown; the known ones are {known}"
        raise UsageError(f"{source.path}: {problem}") from None
    except BadInputError as error:
        raise UsageError(f"{source.path}: {error}") from None


def _read(source: Source, file: TextIO) -> Iterator[ImportedValue]:
    first_line = checked(file.readline(MAX_TEXT_CHARS + 1))
    if first_line.startswith("{") and f'"{EXPORT_VERSION_KEY}"' in first_line:
        source.format = export.FORMAT
        return export.read(source, _line_by_line(first_line, file))
    text = checked(first_line + file.read(MAX_TEXT_CHARS + 1 - len(first_line)))
    if not text or text.isspace():
        raise BadInputError("it is empty")
    text = action_benchmark.without_assignment(text)
    if is_json(text):
        return _read_json(source, text)
    reader = next((each for each in _TEXT_READERS if each.recognises(text)), history)
    source.format = reader.FORMAT
    values: Iterator[ImportedValue] = reader.read(source, text)
    return values


def _line_by_line(first_line: str, file: TextIO) -> Iterator[Document]:
    """An export can be larger than memory."""
    others = iter(lambda: file.readline(MAX_TEXT_CHARS + 1), "")
    for number, line in enumerate(itertools.chain([first_line], others), start=1):
        yield from documents(checked(line.rstrip("\n"), number), first_line=number)


def _read_json(source: Source, text: str) -> Iterator[ImportedValue]:
    log = _LogLines()
    bare: dict[str, list[bare_values.BareValue]] = defaultdict(list)
    for document in iperf3.with_streams_joined(documents(text, on_log_line=log.add)):
        reader = _reader_of(document)
        if reader is None:
            log.add(document.line)
            continue
        source.format = reader.FORMAT
        try:
            if reader in _BARE_READERS:
                bare[reader.FORMAT] += reader.values(source, document)
            else:
                yield from reader.read(source, document)
        except OverflowError:
            raise BadInputError("a time or a number is out of range", document.line) from None
        except BadInputError as error:
            raise BadInputError(error.problem, error.line or document.line) from None
    for name, values in bare.items():
        source.format = name
        yield from bare_values.read(source, values)
    if log.count:
        source.note(f"left out {counted(log.count, 'line')} of other text, from line {log.first}")


@dataclass
class _LogLines:
    count: int = 0
    first: int = 0
    last: int = 0

    def add(self, line: int) -> None:
        self.count += line != self.last
        self.first, self.last = self.first or line, line


def _reader_of(document: Document) -> ModuleType | None:
    """None for a part of a program's log. What might be a figure is refused, never skipped."""
    reader = next((each for each in _JSON_READERS if each.recognises(document)), None)
    if reader and not document.is_in_log_line:
        return reader
    if document.is_in_log_line and (reader or _has_value(document.data)):
        raise BadInputError(
            "other text comes before what looks like a result; give the JSON a line of its own",
            document.line,
        )
    is_log = document.is_in_log_line or any(map(document.has, _MESSAGE_KEYS))
    if is_log and not _has_value(document.data):
        return None
    raise UnknownFormatError("this JSON is none of the formats", document.line)


def _has_value(data: object) -> bool:
    """Whether it has the key `value` at any depth, or in JSON that a message quotes."""
    return bool(re.search(r'"value\\?":', json.dumps(data)))
