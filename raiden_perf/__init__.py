"""A nightly performance pipeline for KV-cache transfer on TPUs."""

from raiden_perf.resources import dags_folder

__version__ = "0.2.0"
__all__ = ["__version__", "dags_folder"]
