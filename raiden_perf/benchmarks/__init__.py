"""The benchmarks, one file each. docs/extending.md says how to add one."""

from raiden_perf.model.cases import BANDWIDTH, LATENCY, BaseCase, Metric
from raiden_perf.timing.context import Context
from raiden_perf.timing.loop import Iteration, TimedCall

__all__ = ["BANDWIDTH", "LATENCY", "BaseCase", "Context", "Iteration", "Metric", "TimedCall"]
