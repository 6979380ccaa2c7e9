"""A file being imported: what the user said about it, and what its readers build from it."""

import hashlib
import json
import math
import re
import unicodedata
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any, Literal, NamedTuple

from raiden_perf.model.imports import ImportedSeries, ImportRun
from raiden_perf.model.results import Better, Status, identified
from raiden_perf.model.runs import Run
from raiden_perf.model.series import SeriesKey
from raiden_perf.model.words import UNSTORABLE

DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal["point", "comma"]

#: Names are indexed, and an entry of PostgreSQL's index holds about 2,700 bytes.
MAX_NAME_BYTES = 2000
MAX_BUILD_BYTES = 500
_MAX_NOTES = 100
#: Anything larger is a tool's way of saying "infinite", and would overflow the statistics.
_LARGEST_VALUE = 1e100
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u200b\ufeff]")
_BREAKS = re.compile("[\x01-\x1f\x7f-\xa0\u2028\u2029\u202f]+")


class BadInputError(Exception):
    """What is wrong with a file. The file's name is added where it is opened."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.problem, self.line = problem, line


@dataclass(frozen=True)
class Options:
    """The flags of `import`. In `units` and `directions`, the key "" is for every metric."""

    pool: str = ""
    build: str = ""
    hardware: str = ""
    name: str = ""
    units: dict[str, str] = field(default_factory=dict)
    directions: dict[str, Better] = field(default_factory=dict)
    key_columns: tuple[str, ...] = ()
    ignored_columns: tuple[str, ...] = ()
    time: datetime | None = None
    zone: tzinfo | None = None
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    encoding: str | None = None
    time_column: str = ""
    #: By format and case name, the full name of the benchmark that goes by it, where that is known.
    #: It starts with what is stored, and the files of one command add to it.
    full_names: dict[tuple[str, str], str] = field(default_factory=dict)


class Figure(NamedTuple):
    status: Status
    value: float | None = None
    reason: str = ""


def figure(value: float | None) -> Figure:
    """A number as a value, or as the status that it stands for."""
    if value is None:
        return Figure("missing", reason="the file has no value")
    if math.isnan(value) or abs(value) > _LARGEST_VALUE:
        return Figure("failed", reason=f"the value is {value}")
    return Figure("ok", value)


def tidy(text: str) -> str:
    """A name without what differs between copies that look alike."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _BREAKS.sub(" ", _INVISIBLE.sub("", text)))
    return text.strip()


def keyword(word: object) -> str:
    """A word from a fixed list, such as a status, in one spelling."""
    return unicodedata.normalize("NFKC", str(word)).strip(" .").lower()


def excerpt(text: str) -> str:
    """A file's text, fit for a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


class Source:
    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options
        #: Set once it is recognised; the `benchmark` of the file's series.
        self.format = ""
        self.notes: list[str] = []
        self._tomorrow = datetime.now(UTC) + timedelta(days=1)
        #: The names, as `--unit` and `--better` take them, that the file's metrics go by.
        self.metric_names: set[str] = set()

    def note(self, text: str) -> None:
        """Tell the user of something that was assumed or left out."""
        if text not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(text)

    def series(
        self, case_name: str, metric: str, unit: str, better: Better, **fields: Any
    ) -> ImportedSeries:
        """`fields` are those of a `SeriesKey` or of an `ImportedSeries`."""
        parts = {name: fields.pop(name) for name in SeriesKey.model_fields if name in fields}
        if "benchmark" not in parts:
            # An export's names must match the stored ones to the letter, so they are not tidied.
            parts["benchmark"], case_name = self.format, tidy(case_name)
        parts |= {"case_name": case_name, "metric": metric}
        if UNSTORABLE.search("".join(map(str, (*parts.values(), self.options.pool)))):
            raise BadInputError(f"a name of {excerpt(case_name)} is not valid text")
        if self.options.pool:
            parts["pool"] = self.options.pool
        if self.options.hardware and not parts.get("hardware"):
            parts["hardware"] = self.options.hardware
        series = ImportedSeries(SeriesKey(**parts), unit, better, **fields)
        if not series.key.case_name:
            raise BadInputError("the benchmark has no name")
        if len(series.name.encode()) > MAX_NAME_BYTES:
            raise BadInputError(f"the series of {excerpt(case_name)} has too long a name")
        return series

    def case_name(self, short: str, full: str) -> str:
        """The first benchmark to come by a short name keeps it, and its namesakes get their own."""
        known, short, full = self.options.full_names, tidy(short), tidy(full)
        if (self.format, full) in known:
            return full
        first = known[self.format, short] = known.get((self.format, short)) or full
        if first != full:
            self.note(f"{excerpt(short)} is {excerpt(first)}, so {excerpt(full)} is kept apart")
        return short if first == full else full

    def import_run(
        self, moment: datetime, build: str = "", environment: object = None
    ) -> ImportRun:
        """A run for one moment, so that another file with the same moment adds nothing."""
        moment = moment.astimezone(UTC)
        if moment > self._tomorrow:
            self.note("it has a time in the future, which stays its series' latest until then")
        stamp = moment.replace(tzinfo=None).isoformat().replace("-", "").replace(":", "")
        return self._import_run(stamp, moment, build, environment)

    def undated(self, content: object, build: str = "", environment: object = None) -> ImportRun:
        """For a file with no time. Its content is its identity, since a copy has another time."""
        if self.options.time:
            return self.import_run(self.options.time, build, environment)
        self.note("it has no time stamp, so the file's own time is used; --time sets another")
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        modified = datetime.fromtimestamp(int(self.path.stat().st_mtime), UTC)
        return self._import_run(digest[:16], modified, build, environment)

    def _import_run(self, key: str, moment: datetime, build: str, environment: object) -> ImportRun:
        build = tidy(build or self.options.build)
        if UNSTORABLE.search(build) or len(build.encode()) > MAX_BUILD_BYTES:
            raise BadInputError(f"the build {excerpt(build)} is too long, or is not valid text")
        run_id = f"import-{self.format}-{key}"
        run = Run(run_id, "import", "", self.path.name, moment, moment, None, "")
        row = identified(without_non_finite(environment)) if environment else None
        return ImportRun(run, moment, build, row)


def without_non_finite(data: object) -> Any:
    """NaN and the infinities as null, since JSON in a database has no such numbers."""
    return json.loads(json.dumps(data), parse_constant=lambda _: None)
