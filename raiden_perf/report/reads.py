"""Each read from device to device, beside the same night's figures of its three hops."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from raiden_perf.model.hops import Hop
from raiden_perf.regression.hops import ceiling_share, hops_of, is_witness, own_hop
from raiden_perf.report.night import Figure


@dataclass(frozen=True)
class Read:
    series_id: int
    #: The series of each hop that was measured alone.
    hops: dict[str, int]
    #: Of the slowest hop's rate; None unless all have one.
    share: float | None
    #: The slowest hop was measured with another engine, so it does not bound this one.
    ceiling_is_borrowed: bool
    busy_ns: dict[str, int]


def find_reads(figures: Sequence[Figure]) -> list[Read]:
    alone = defaultdict(list)
    for figure in figures:
        alone[figure.pool, own_hop(figure.benchmark, figure.metric)].append(figure)
    reads = []
    for read in figures:
        if not (path := hops_of(read.benchmark)):
            continue
        hops = {hop: _nearest(read, hop, alone[read.pool, hop]) for hop in path}
        rates = [figure.value if figure else None for figure in hops.values()]
        slowest = min(filter(None, hops.values()), key=lambda f: f.value or 0, default=read)
        busy_ns = {hop: getattr(read, f"{hop}_busy_ns") for hop in path}
        reads.append(
            Read(
                series_id=read.id,
                hops={hop: figure.id for hop, figure in hops.items() if figure},
                share=read.value and ceiling_share(read.value, *rates),
                ceiling_is_borrowed=slowest.engine != read.engine,
                busy_ns={hop: ns for hop, ns in busy_ns.items() if ns is not None},
            )
        )
    return reads


def _nearest(read: Figure, hop: Hop, candidates: list[Figure]) -> Figure | None:
    """The case most like the read. The fastest would be a small one that fits in a cache.

    If the read's engine has none, it is that of the fastest other engine.
    """
    witnesses = [each for each in candidates if is_witness(each, hop, read.engine, read.framework)]
    nearest = {
        each.engine: each
        for each in sorted(witnesses, key=lambda figure: _distance(read, figure))[::-1]
    }
    fastest = max(nearest.values(), key=lambda figure: figure.value or 0, default=None)
    return nearest.get(read.engine, fastest)


def _distance(read: Figure, other: Figure) -> tuple[bool, float, int]:
    def differs(key: str) -> bool:
        return key in other.parameters and other.parameters[key] != read.parameters.get(key)

    def doublings(ours: float | None, theirs: float | None) -> float:
        return abs(math.log2((ours or 1) / (theirs or 1)))

    block_bytes = (figure.parameters.get("block_bytes") for figure in (read, other))
    size = doublings(read.payload_bytes, other.payload_bytes) + doublings(*block_bytes) / 4
    settings = differs("scatter") + differs("dtype") + (other.cache_mode != read.cache_mode)
    return differs("parallelism"), size, settings
