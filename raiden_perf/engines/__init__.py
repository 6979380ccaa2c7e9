"""The things being timed, one file each. docs/extending.md says how to add one."""

from collections.abc import Mapping
from typing import Any

from raiden_perf import plugins
from raiden_perf.engines.base import (
    Dma,
    Engine,
    Move,
    Transfer,
    TransferSetup,
    Unsupported,
    shuffled_blocks,
)

__all__ = [
    "Dma",
    "Engine",
    "Move",
    "Transfer",
    "TransferSetup",
    "Unsupported",
    "engine_type",
    "load_engine",
    "shuffled_blocks",
]


def engine_type(name: str) -> type[Engine]:
    return plugins.load("engine", name, Engine)


def load_engine(name: str, options: Mapping[str, Any] | None = None) -> Engine:
    return engine_type(name)(name, options)
