"""What was understood of a file, series by series."""

import statistics
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from raiden_perf.model.imports import ImportedSeries, ImportedValue


class SeriesDigest:
    def __init__(self, series: ImportedSeries, moment: datetime) -> None:
        self.series = series
        self.first_at = self.last_at = moment
        self.statuses: Counter[str] = Counter()
        self._values = array("d")

    def add(self, record: ImportedValue) -> None:
        moment = record.import_run.measured_at
        self.first_at, self.last_at = min(self.first_at, moment), max(self.last_at, moment)
        self.statuses[record.status] += 1
        if record.value is not None:
            self._values.append(record.value)

    @property
    def median(self) -> float | None:
        return statistics.median(self._values) if self._values else None

    def as_json(self) -> dict[str, Any]:
        return {
            "series": self.series.name,
            "case_name": self.series.key.case_name,
            "metric": self.series.key.metric,
            "unit": self.series.unit,
            "better": self.series.better,
            "floor": self.series.floor,
            "median": self.median,
            "statuses": dict(sorted(self.statuses.items())),
            "first_at": self.first_at.isoformat(),
            "last_at": self.last_at.isoformat(),
        }


class Digest:
    def __init__(self) -> None:
        self.series: dict[str, SeriesDigest] = {}

    def watch(self, records: Iterable[ImportedValue]) -> Iterator[ImportedValue]:
        """The same records, counted as they pass."""
        for record in records:
            name = record.series.name
            if name not in self.series:
                self.series[name] = SeriesDigest(record.series, record.import_run.measured_at)
            self.series[name].add(record)
            yield record

    @property
    def statuses(self) -> Counter[str]:
        return sum((each.statuses for each in self.series.values()), Counter())
