"""A nightly performance pipeline for KV-cache transfer on TPUs."""

__version__ = "0.1.0"
