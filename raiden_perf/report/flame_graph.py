"""Differential flame graphs, as one HTML page with no script."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2

from raiden_perf.model.profiles import PREEMPTED, WAITING, Profile
from raiden_perf.model.units import format_time
from raiden_perf.report.profiles import BuildProfiles

_TEMPLATE = Path(__file__).with_name("assets") / "flame_graphs.html"
#: Of the whole graph. A narrower box could not be seen.
_LEAST_WIDTH = 0.002


class Box(NamedTuple):
    frame: str
    times: str
    depth: int
    left: float
    width: float
    #: From -1 to 1, of the largest change in the graph.
    change: float


@dataclass
class _Node:
    #: A frame's time with its callees', under the baseline and under the candidate.
    seconds: list[float] = field(default_factory=lambda: [0.0, 0.0])
    #: Without waits: every thread that waits for a delay grows by as much as its cause.
    added_s: float = 0
    callees: dict[str, "_Node"] = field(default_factory=dict)


def render_flame_graphs(run_id: str, profiles: Sequence[BuildProfiles]) -> str:
    template: jinja2.Template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True)
    return template.render(run_id=run_id, profiles=profiles, boxes=boxes)


def boxes(baseline: Profile, candidate: Profile) -> list[Box]:
    """As wide as the candidate's time, and coloured by the change."""
    root = _Node()
    for arm, profile in enumerate((baseline, candidate)):
        for frames, own_s in profile.stacks:
            added_s = 0 if frames[-1] in (WAITING, PREEMPTED) else own_s if arm else -own_s
            node = root
            node.seconds[arm] += own_s
            for frame in frames:
                node = node.callees.setdefault(frame, _Node())
                node.seconds[arm] += own_s
                node.added_s += added_s
    if root.seconds[1] <= 0:
        return []
    found = list(_place(root, 0, 0, root.seconds[1]))
    largest = max((abs(box.change) for box in found), default=0) or 1
    return [box._replace(change=box.change / largest) for box in found]


def _place(caller: _Node, depth: int, left: float, whole_s: float) -> Iterator[Box]:
    for frame, node in sorted(caller.callees.items()):
        before_s, after_s = node.seconds
        width = after_s / whole_s
        if width >= _LEAST_WIDTH:
            times = f"{format_time(before_s)} -> {format_time(after_s)}"
            yield Box(frame, times, depth, left, width, node.added_s)
            yield from _place(node, depth + 1, left, whole_s)
        left += width
