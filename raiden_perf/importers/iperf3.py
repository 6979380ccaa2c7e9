"""iperf3's `--json` and `--json-stream`, from a client or a server: the whole test's rates."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, JsonValue

from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source, figure, keyword, tidy
from raiden_perf.importers.times import read_time
from raiden_perf.model.imports import FULL_NAME, ImportedValue
from raiden_perf.model.results import Better

FORMAT = "iperf3"
_NEVER_STARTED = "never-started"
#: With --bidir, these give each sum twice under one key: from the client, and then to it.
_REPEATS_ITS_KEYS = re.compile(r"iperf 3\.(7|8|9|10)\b")
_SUMS = {
    "sum_received": "received_bandwidth",
    "sum_sent": "sent_bandwidth",
    "sum_received_bidir_reverse": "reverse_received_bandwidth",
    "sum_sent_bidir_reverse": "reverse_sent_bandwidth",
}


class _Sum(BaseModel):
    bits_per_second: float | None
    jitter_ms: float | None = None
    lost_percent: float | None = None
    sender: bool = False


class _End(BaseModel):
    sum: _Sum | None = None
    sum_bidir_reverse: _Sum | None = None
    sum_sent: _Sum | None = None
    sum_received: _Sum | None = None
    sum_sent_bidir_reverse: _Sum | None = None
    sum_received_bidir_reverse: _Sum | None = None


class _Settings(BaseModel):
    protocol: str = "TCP"
    num_streams: int = 1
    blksize: int = 0
    reverse: bool = False
    bidir: bool = False
    target_bitrate: int = 0


class _Connection(BaseModel):
    local_host: str = ""
    remote_host: str = ""


class _Timestamp(BaseModel):
    timesecs: float


class _Start(BaseModel):
    connected: list[_Connection] = []
    timestamp: _Timestamp | None = None
    test_start: _Settings | None = None
    accepted_connection: dict[str, Any] | None = None
    version: str | None = None
    system_info: str | None = None


class _File(BaseModel):
    start: _Start
    end: _End = _End()
    title: str = ""
    error: str = ""


def recognises(document: Document) -> bool:
    return document.has("start", "intervals") or document.has("start", "end")


def with_streams_joined(documents: Iterable[Document]) -> Iterator[Document]:
    """The documents, with the events of each `--json-stream` test as one `--json` document."""
    test, has_ended = None, False
    for document in documents:
        is_event = document.has("event", "data") and not document.is_in_log_line
        event = document.data["event"] if is_event else None
        # A test that cannot connect has an error and an end, but no start.
        if test and (event in (None, "start") or has_ended):
            yield test
            test = None
        if event is None:
            yield document
            continue
        test = test or replace(document, data={"start": {}, "end": {}})
        has_ended = event == "end"
        if event in ("start", "end", "error"):
            test.data[event] = document.data["data"]
    if test:
        yield test


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    file = document.parse(_File)
    start = file.start
    if _REPEATS_ITS_KEYS.match(start.version or ""):
        file = document.parse(_File, document.decoded_with(_second_sums_as_reverse))
    environment = start.model_dump(include={"version", "system_info"}, exclude_none=True)
    if start.timestamp:
        moment = read_time(source, str(start.timestamp.timesecs))
        import_run = source.import_run(moment, environment=environment)
    else:
        import_run = source.undated(document.data, environment=environment)
    is_local = any(each.local_host == each.remote_host != "" for each in start.connected)
    link = "loopback" if is_local else "network"
    name = source.options.name or file.title or _case_name(file)
    if name == _NEVER_STARTED:
        source.note("a test that never started has no settings; --name puts it in its series")
    parameters: dict[str, JsonValue] = {}
    if start.test_start and start.test_start.blksize:
        parameters[FULL_NAME] = full_name = tidy(f"{name}-l{start.test_start.blksize}")
        name = source.case_name(name, full_name)
    for metric, unit, better, outcome in _figures(file):
        series = source.series(name, metric, unit, better, link=link, parameters=parameters)
        yield ImportedValue(series, import_run, *outcome, document.line)


def _second_sums_as_reverse(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        table[f"{key}_bidir_reverse" if key in table else key] = value
    return table


def _case_name(file: _File) -> str:
    settings, end = file.start.test_start, file.end
    if settings is None:
        return _NEVER_STARTED
    parts = [
        keyword(settings.protocol),
        f"P{settings.num_streams}",
        "reverse" if settings.reverse else "",
        "bidir" if settings.bidir or any(total for key, total in end if "bidir" in key) else "",
        f"{settings.target_bitrate / 1e6:g}Mbps" if settings.target_bitrate else "",
    ]
    return "-".join(filter(None, parts))


def _figures(file: _File) -> Iterator[tuple[str, str, Better, Figure]]:
    end = file.end
    sums = {metric: getattr(end, key) for key, metric in _SUMS.items() if getattr(end, key)}
    # For UDP, old versions give only the rate that was offered.
    offered = {"sent_bandwidth": end.sum, "reverse_sent_bandwidth": end.sum_bidir_reverse}
    sums = sums or {metric: total for metric, total in offered.items() if total}
    if file.error or not any(total.bits_per_second for total in sums.values()):
        reason = file.error or "the test did not finish, or moved no data"
        yield "received_bandwidth", "B/s", "higher", Figure("failed", reason=reason)
        return
    # A server writes 0 for the client's side, which it never learns.
    is_server = file.start.accepted_connection is not None
    for metric, total in sums.items():
        if total.bits_per_second:
            yield metric, "B/s", "higher", figure(total.bits_per_second / 8)
        elif not is_server:
            yield metric, "B/s", "higher", Figure("failed", reason="no data was counted")
    for way, udp in (("", end.sum), ("reverse_", end.sum_bidir_reverse)):
        if udp and udp.jitter_ms is not None and not (is_server and udp.sender):
            yield f"{way}jitter", "s", "lower", figure(udp.jitter_ms / 1e3)
            yield f"{way}loss", "%", "lower", figure(udp.lost_percent)
