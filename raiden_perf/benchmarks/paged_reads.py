"""What the benchmarks share that read a paged cache in batches, with sizes given in tokens."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from pydantic import Field, JsonValue, field_validator

from raiden_perf.benchmarks.base import EngineCase
from raiden_perf.engines import engine_type
from raiden_perf.model.cases import DTYPE_BYTES, Count, DtypeField, Shape, Slots, Streams
from raiden_perf.model.geometry import PAGE_TOKENS, TensorCase
from raiden_perf.model.members import ROLES
from raiden_perf.model.pools import Framework
from raiden_perf.timing.context import Context
from raiden_perf.timing.flows import Load
from raiden_perf.timing.traffic import Traffic


class PagedReadsCase(EngineCase):
    paired = True
    grouped = True
    operation = "read"
    needs_tokens = False

    framework: Framework = Field(default="numpy", description="numpy, jax or torch.")
    dtype: DtypeField = "bf16"
    num_layers: Count = 8
    token_shape: Shape = Field(default=(2, 2, 128), description="Of a token in a layer.")
    page_tokens: Count = Field(default=PAGE_TOKENS, description="Tokens in a block.")
    parallelism: Streams = 1
    num_slots: Slots = 2

    @field_validator("engine")
    @classmethod
    def _engine_overlaps_reads(cls, name: str) -> str:
        if not engine_type(name).overlaps_reads:
            raise ValueError(f"the {name} engine takes one read at a time")
        return name

    @classmethod
    def layer_fields(cls, shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
        return {"page_tokens": shape[1], "token_shape": shape[2:], "dtype": dtype}

    @property
    def read_tokens(self) -> Mapping[int, int]:
        """How many reads of each size a pair makes in a batch."""
        raise NotImplementedError

    @property
    def read_blocks(self) -> tuple[int, ...]:
        sizes = self.read_tokens.items()
        return tuple(self._pages(tokens) for tokens, count in sizes for _ in range(count))

    @property
    def block_bytes(self) -> int:
        return self.page_tokens * math.prod(self.token_shape) * DTYPE_BYTES[self.dtype]

    @property
    def pair_bytes(self) -> int:
        """What one pair moves in a batch."""
        blocks = sum(self._pages(tokens) * count for tokens, count in self.read_tokens.items())
        return self.num_layers * blocks * self.block_bytes

    @property
    def payload_bytes(self) -> int:
        return math.prod(self._role_counts) * self.pair_bytes

    @property
    def parameters(self) -> dict[str, JsonValue]:
        return super().parameters | {"block_bytes": self.block_bytes}

    @property
    def shared_memory_bytes(self) -> int:
        return 2 * min(self._role_counts) * self.memory_bytes

    def set_bytes(self) -> int:
        largest = TensorCase(
            benchmark=self.benchmark,
            framework=self.framework,
            dtype=self.dtype,
            shape=(self._pages(max(self.read_tokens)), self.page_tokens, *self.token_shape),
            num_layers=self.num_layers,
        )
        staging = self.load_engine().staging_bytes(largest, self.parallelism, self.num_slots)
        return max(self._role_counts) * (self.pair_bytes + len(self.read_tokens) * staging)

    def require(self, context: Context) -> None:
        super().require(context)
        # One block shows whether the shape can be sharded.
        context.device.allocate((1, self.page_tokens, *self.token_shape), self.dtype, 1)

    def open_traffic(
        self, traffic: Traffic, context: Context, load: Load
    ) -> AbstractContextManager[None]:
        return traffic.opened(
            load,
            (self.page_tokens, *self.token_shape),
            self.dtype,
            lambda setup: self.open_transfer(context, setup),
            parallelism=self.parallelism,
            num_slots=self.num_slots,
        )

    def named(self, own_parts: list[str]) -> list[str]:
        """The usual geometry is left out, so that a name fits in a night's table."""
        block = "x".join(map(str, (self.page_tokens, *self.token_shape)))
        geometry = f"{self.dtype}-{block}-L{self.num_layers}"
        unusual = [geometry] if geometry != "bf16-128x2x2x128-L8" else []
        tuning = [f"P{self.parallelism}", f"S{self.num_slots}"]
        return [*unusual, *own_parts, *tuning, *self._name_ending()]

    @property
    def _role_counts(self) -> list[int]:
        return [sum(member.role == role for member in self.members) for role in ROLES]

    def _pages(self, tokens: int) -> int:
        return math.ceil(tokens / self.page_tokens)
