"""What the kernel counted while a result was timed: the names, and how each is merged and told."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple, TypedDict

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from raiden_perf.model.units import format_value


class Counter(NamedTuple):
    label: str
    #: A stored value times `scale` is in `unit`.
    unit: str
    scale: float
    #: Added to a value before ratios are taken, so that from nothing to hardly any is no move.
    negligible: float
    #: The smallest ratio that is worth naming.
    least_ratio: float


COUNTERS = {
    "cpu_s_per_byte": Counter("CPU time", "s/GB", 1e9, 1e-12, 1.05),
    # The kernel may split CPU time by sampling, so the parts are coarser than their sum.
    "user_cpu_s_per_byte": Counter("user CPU time", "s/GB", 1e9, 1e-11, 1.1),
    "system_cpu_s_per_byte": Counter("system CPU time", "s/GB", 1e9, 1e-11, 1.1),
    "voluntary_switches": Counter("voluntary context switches", "per call", 1, 1, 1.3),
    "involuntary_switches": Counter("involuntary context switches", "per call", 1, 3, 1.5),
    "minor_faults": Counter("minor page faults", "per call", 1, 20, 1.5),
    "major_faults": Counter("major page faults", "per call", 1, 1, 1.5),
    "tcp_retransmit_share": Counter("TCP retransmissions", "% of segments", 100, 5e-4, 2),
    "tcp_rtt_s": Counter("TCP round-trip time", "ms", 1e3, 5e-5, 1.5),
    "steal_share": Counter("steal time", "%", 100, 0.04, 1.5),
    "huge_page_share": Counter("memory on huge pages", "%", 100, 0.2, 1.25),
}


def _or_none(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Another program's `counters` may be anything, and must not cost its result."""
    try:
        return validate(value)
    except ValidationError:
        return {}


_Name = Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,64}$")]
#: By the member's name, then by the counter's. A newer build may have more than `COUNTERS`.
Counters = Annotated[
    dict[_Name, dict[_Name, Annotated[float, Field(ge=0, le=1e18)]]], WrapValidator(_or_none)
]


def merge_counters(parts: Iterable[tuple[Counters, int]]) -> Counters:
    """Those of a result that is made of several, each given with its number of samples.

    A counter is a mean over calls, so this is the mean over all calls that have it.
    """
    sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for counters, samples in parts:
        weight = max(samples, 1)
        for key, [value] in by_counter([counters]).items():
            sums[key][0] += weight * value
            sums[key][1] += weight
    merged: Counters = {}
    for (member, name), (total, weights) in sums.items():
        merged.setdefault(member, {})[name] = total / weights
    return merged


def by_counter(several: Iterable[Counters]) -> dict[tuple[str, str], list[float]]:
    """The values of each member and counter, from the results that have it."""
    values = defaultdict(list)
    for counters in several:
        for member, own in counters.items():
            for name, value in own.items():
                values[member, name].append(value)
    return dict(values)


class MovedCounter(TypedDict):
    """A counter that changed by more than its own noise, with its medians."""

    member: str
    counter: str
    before: float
    after: float
    #: All of that, for people.
    text: str


def moved_counter(member: str, name: str, before: float, after: float) -> MovedCounter:
    label, unit, scale, *_ = COUNTERS[name]
    old, new = (format_value(round(value * scale, 4), "") for value in (before, after))
    text = f"{label} on the {member}: {old} -> {new}{'' if unit[0] == '%' else ' '}{unit}"
    return MovedCounter(member=member, counter=name, before=before, after=after, text=text)


def in_words(moved: Sequence[MovedCounter], most: int = 3) -> str:
    """The first few on one line."""
    rest = [f"and {len(moved) - most} more"] if len(moved) > most else []
    return "; ".join([*(each["text"] for each in moved[:most]), *rest])
