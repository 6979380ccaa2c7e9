"""Host memory to host memory, with no framework: the wire's ceiling. The sender pushes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from pydantic import Field, JsonValue, model_validator

from raiden_perf import native
from raiden_perf.benchmarks.base import EngineCase
from raiden_perf.devices import HostCache
from raiden_perf.model.cases import (
    BANDWIDTH,
    DTYPE_BYTES,
    MIB,
    Count,
    Streams,
)
from raiden_perf.model.geometry import ReshardingCase
from raiden_perf.model.results import Result
from raiden_perf.timing.context import Context
from raiden_perf.timing.transfers import run_transfer


class H2hCase(EngineCase, ReshardingCase):
    """Host memory to host memory: the wire's ceiling."""

    paired = True
    metrics = {"bandwidth": BANDWIDTH._replace(hop="wire")}
    operation = "push"
    shorthands = {"dtype": (str, "Of the cache of --model.")}
    # As TPU Sync's runner does.
    samples_by_hand = 50

    benchmark: Literal["h2h"] = "h2h"
    framework: None = None
    num_layers: Count = 32
    num_blocks: Count = Field(default=64, description="In a layer.")
    block_size: Count = Field(default=MIB, description="In bytes.")
    parallelism: Streams = 1
    busy_poll: bool = Field(default=False, description="Spin before sleeping.")

    @model_validator(mode="before")
    @classmethod
    def _has_no_dtype(cls, data: Any) -> Any:
        if isinstance(data, dict) and "dtype" in data:
            raise ValueError("h2h moves bytes, so --dtype needs --model")
        return data

    @classmethod
    def layer_fields(cls, shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
        return {"num_blocks": shape[0], "block_size": math.prod(shape[1:]) * DTYPE_BYTES[dtype]}

    def run(self, context: Context) -> Sequence[Result]:
        def allocate(sets: int) -> HostCache:
            assert context.pair is not None
            geometry = (self.num_layers, sets * self.cache_blocks, self.block_size)
            return HostCache(native.BlockCache.allocate(*geometry, context.pair.numa_nodes), sets)

        return run_transfer(
            self,
            context,
            initiator="sender",
            open_transfer=partial(self.open_transfer, context),
            allocate=allocate,
            parallelism=self.parallelism,
            busy_poll=self.busy_poll,
        )

    @property
    def block_bytes(self) -> int:
        return self.block_size

    @property
    def payload_bytes(self) -> int:
        return self.num_layers * self.num_blocks * self.block_size

    @property
    def parameters(self) -> dict[str, JsonValue]:
        return super().parameters | {"block_bytes": self.block_bytes}

    def name_parts(self) -> list[str]:
        blocks = f"{_exact_size(self.block_size)}x{self.num_blocks}"
        polling = ["busypoll"] if self.busy_poll else []
        streams = f"P{self.parallelism}"
        return [blocks, f"L{self.num_layers}", streams, *polling, *self._name_ending()]


def _exact_size(nbytes: int) -> str:
    units = (("GiB", 2**30), ("MiB", MIB), ("KiB", 2**10), ("B", 1))
    return next(f"{nbytes // size}{unit}" for unit, size in units if nbytes % size == 0)
