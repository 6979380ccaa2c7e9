"""The Trace Event Format, which py-spy, JAX and torch all write."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from raiden_perf.timing.profilers.base import Span, Window, marked_call

Event = Mapping[str, Any]
#: A time in microseconds, and the event that begins then; None ends the innermost.
_Edge = tuple[float, Event | None]


def read_events(
    events: Iterable[Event], frame_of: Callable[[Event], str]
) -> tuple[list[Span], list[Window]]:
    """Each thread's stacks over time, without what is above a call's marker, and the calls."""
    threads = defaultdict(list)
    for event in events:
        if event.get("ph") in ("B", "E", "X"):
            threads[event.get("pid"), event.get("tid")].append(event)
    spans: list[Span] = []
    windows: list[Window] = []
    for own in threads.values():
        # Each open event's call, if it is a marker; its start; and the stack while it is on top.
        stack: list[tuple[int | None, float, tuple[str, ...]]] = []
        since_s = 0.0
        for moment_us, begun in _edges(own):
            now_s, frames = moment_us / 1e6, stack[-1][2] if stack else ()
            if frames and now_s > since_s:
                spans.append(Span(since_s, now_s, frames, now_s - since_s))
            since_s = now_s
            if begun is not None:
                call = marked_call(begun["name"])
                stack.append((call, now_s, (*frames, frame_of(begun)) if call is None else ()))
            elif stack:
                call, start_s, _ = stack.pop()
                windows += [] if call is None else [Window(start_s, now_s, call)]
    return spans, windows


def _edges(events: list[Event]) -> Iterator[_Edge]:
    """A thread's events come as pairs in order, or whole and in any order."""
    whole = [event for event in events if event["ph"] == "X"]
    if not whole:
        yield from ((event["ts"], event if event["ph"] == "B" else None) for event in events)
    ends: list[float] = []
    for event in sorted(whole, key=lambda each: (each["ts"], -each.get("dur", 0))):
        while ends and ends[-1] <= event["ts"]:
            yield ends.pop(), None
        ends.append(min([event["ts"] + event.get("dur", 0), *ends[-1:]]))
        yield event["ts"], event
    yield from ((end, None) for end in reversed(ends))
