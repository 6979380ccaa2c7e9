"""The C++ engine's module, loaded on first use: the scheduler imports code that only names it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raiden_perf._native import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module("raiden_perf._native"), name)
