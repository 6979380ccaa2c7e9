"""Waiting for something that another process does."""

from raiden_perf.testing.provider_driver import wait_for

__all__ = ["wait_for"]
