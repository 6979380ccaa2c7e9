"""Counters and profiles on a member that does not hold the clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from raiden_perf.coordination.messages import Observed
from raiden_perf.model.cases import BaseCase
from raiden_perf.timing.context import Context
from raiden_perf.timing.counters import CallUsage, HostCounters
from raiden_perf.timing.loop import Iteration


class FollowerWatch:
    """For it, a call lasts from its last answer until it is told to check."""

    def __init__(self, case: BaseCase, context: Context) -> None:
        self._case, self._member = case, str(context.member)
        self._profiler = context.profiler(case, holds_clock=False)
        self._usage = CallUsage()
        self.call_may_begin()

    @contextmanager
    def following(self) -> Iterator[None]:
        with self._profiler:
            host = HostCounters(uses_network=True)
            yield
            self._of_host = host.with_own_process()

    def call_may_begin(self) -> None:
        self._usage.start()
        self._begun_ns = time.monotonic_ns()

    def call_has_ended(self, iteration: Iteration) -> None:
        self._usage.stop()
        self._profiler.add_call(0, iteration, self._begun_ns)

    def observed(self, warmups: int) -> Observed:
        own = self._usage.counters(warmups, self._case.payload_bytes) | self._of_host
        return Observed(counters={self._member: own}, profiles=tuple(self._profiler.profiles(0)))
