"""Copies of release 0.1.0's DAG files import this name from here."""

from raiden_perf.builds.sources import BUILD_FORMS

__all__ = ["BUILD_FORMS"]
