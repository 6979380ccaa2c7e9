"""The receiver's device reads the sender's: D2H, the wire and H2D, end to end."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from pydantic import model_validator

from raiden_perf.benchmarks.base import EngineTensorCase
from raiden_perf.model.cases import (
    Count,
    DtypeField,
    Slots,
    Streams,
)
from raiden_perf.model.geometry import LayerShape, ReshardingCase
from raiden_perf.model.hops import HOPS
from raiden_perf.model.results import Result
from raiden_perf.timing.context import Context
from raiden_perf.timing.transfers import run_transfer


class D2dReadCase(EngineTensorCase, ReshardingCase):
    """The receiver's device reads the sender's."""

    paired = True
    hops = HOPS
    operation = "read"
    shorthands = {
        "num_blocks": (int, "In a layer, in place of --shape. Default: 512."),
        "block_size": (int, "A layer is (num_blocks, 32, block_size, 8, 128). Default: 2."),
    }

    benchmark: Literal["d2d_read"] = "d2d_read"
    dtype: DtypeField = "fp32"
    shape: LayerShape = (512, 32, 2, 8, 128)
    num_layers: Count = 8
    parallelism: Streams = 1
    num_slots: Slots = 2

    @model_validator(mode="before")
    @classmethod
    def _shape_from_blocks(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not data.keys() & {"num_blocks", "block_size"}:
            return data
        if "shape" in data:
            raise ValueError("give either shape, or num_blocks and block_size")
        rest = dict(data)
        sizes = {"num_blocks": rest.pop("num_blocks", 512), "block_size": rest.pop("block_size", 2)}
        for key, size in sizes.items():
            if type(size) is not int or size < 1:
                raise ValueError(f"{key} must be a whole number above 0, not {size!r}")
        return {**rest, "shape": (sizes["num_blocks"], 32, sizes["block_size"], 8, 128)}

    def run(self, context: Context) -> Sequence[Result]:
        layer = (self.cache_blocks, *self.shape[1:])
        return run_transfer(
            self,
            context,
            initiator="receiver",
            open_transfer=partial(self.open_transfer, context),
            allocate=partial(context.device.allocate, layer, self.dtype, self.num_layers),
            parallelism=self.parallelism,
            num_slots=self.num_slots,
        )

    def name_parts(self) -> list[str]:
        streams = [f"P{self.parallelism}", f"S{self.num_slots}"]
        return [*super().name_parts(), *streams, *self._name_ending()]

    def set_bytes(self) -> int:
        staging = self.load_engine().staging_bytes(self, self.parallelism, self.num_slots)
        return super().set_bytes() + staging
