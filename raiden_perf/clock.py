"""The time of day."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def seconds_since(moment: datetime) -> float:
    return (now() - moment).total_seconds()
