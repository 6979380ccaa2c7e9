"""Each read from device to device, beside the same night's figures of its three hops."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from raiden_perf.model.hops import HOPS, ROLE_OF_HOP, Hop
from raiden_perf.regression.hops import ceiling_share, own_hop
from raiden_perf.report.night import Figure


@dataclass(frozen=True)
class Read:
    series_id: int
    #: The series of each hop that was measured alone.
    hops: dict[str, int]
    #: Of the slowest hop's rate; None unless all three have one.
    share: float | None
    busy_ns: dict[str, int]


def find_reads(figures: Sequence[Figure]) -> list[Read]:
    alone = defaultdict(list)
    for figure in figures:
        alone[figure.pool, own_hop(figure.benchmark, figure.metric)].append(figure)
    reads = []
    for read in (figure for figure in figures if figure.benchmark == "d2d_read"):
        hops = {hop: _nearest(read, hop, alone[read.pool, hop]) for hop in HOPS}
        rates = [figure.value if figure else None for figure in hops.values()]
        busy_ns = {hop: getattr(read, f"{hop}_busy_ns") for hop in HOPS}
        reads.append(
            Read(
                series_id=read.id,
                hops={hop: figure.id for hop, figure in hops.items() if figure},
                share=read.value and ceiling_share(read.value, *rates),
                busy_ns={hop: ns for hop, ns in busy_ns.items() if ns is not None},
            )
        )
    return reads


def _nearest(read: Figure, hop: Hop, candidates: list[Figure]) -> Figure | None:
    """The case most like the read. The fastest would be a small one that fits in a cache."""
    if role := ROLE_OF_HOP.get(hop):
        path = (read.engine, read.framework, role)
        candidates = [
            each for each in candidates if (each.engine, each.framework, each.role) == path
        ]
    return min(candidates, key=lambda figure: _distance(read, figure), default=None)


def _distance(read: Figure, other: Figure) -> tuple[bool, float, int]:
    def differs(key: str) -> bool:
        return key in other.parameters and other.parameters[key] != read.parameters.get(key)

    def doublings(ours: float | None, theirs: float | None) -> float:
        return abs(math.log2((ours or 1) / (theirs or 1)))

    block_bytes = (figure.parameters.get("block_bytes") for figure in (read, other))
    size = doublings(read.payload_bytes, other.payload_bytes) + doublings(*block_bytes) / 4
    settings = differs("scatter") + differs("dtype") + (other.cache_mode != read.cache_mode)
    return differs("parallelism"), size, settings
