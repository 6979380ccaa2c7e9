"""The cases that move a KV cache: layers of equal blocks."""

import math
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, JsonValue, model_validator

from raiden_perf.model.cases import DTYPE_BYTES, BaseCase, Count, DtypeField, Shape
from raiden_perf.model.pools import Framework

#: The native engine's limits, which a suite must meet without loading it.
MAX_LAYERS = 2**16
MAX_BLOCKS = 2**24

LayerShape = Annotated[Shape, Field(description="Of a layer, blocks first.")]


class TransferCase(BaseCase):
    """A case that moves layers of blocks."""

    #: False if the case has sizes of its own, so that `model` may come without `tokens`.
    needs_tokens: ClassVar[bool] = True

    num_layers: Count
    scatter: bool = Field(
        default=False, description="Move the blocks in shuffled order, as a paged cache has them."
    )
    model: str | None = Field(
        default=None,
        description="Take the geometry from a model: a config.json, or a name such as llama-3-8b.",
    )
    tokens: Count | None = Field(default=None, description="The tokens in that model's cache.")

    @classmethod
    def layer_fields(cls, shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
        """The fields that give layers of this shape and type."""
        return {"shape": shape, "dtype": dtype}

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        num_blocks = self.payload_bytes // self.num_layers // self.block_bytes
        if self.num_layers > MAX_LAYERS or num_blocks > MAX_BLOCKS:
            raise ValueError(
                f"num_layers is {self.num_layers} and num_blocks {num_blocks}, but a cache has at "
                f"most {MAX_LAYERS} layers of {MAX_BLOCKS} blocks"
            )
        return self

    @property
    def block_bytes(self) -> int:
        raise NotImplementedError

    def _name_ending(self) -> list[str]:
        serving = [self.model + (f"@{self.tokens}" if self.tokens else "")] if self.model else []
        return [*(["scatter"] if self.scatter else []), *serving]


class TensorCase(TransferCase):
    """A case that moves a framework's tensors: one for each layer, with its blocks on axis 0."""

    framework: Framework = "numpy"
    dtype: DtypeField
    shape: LayerShape

    @property
    def num_blocks(self) -> int:
        return self.shape[0]

    @property
    def block_bytes(self) -> int:
        return math.prod(self.shape[1:]) * DTYPE_BYTES[self.dtype]

    @property
    def payload_bytes(self) -> int:
        return self.num_layers * self.num_blocks * self.block_bytes

    @property
    def parameters(self) -> dict[str, JsonValue]:
        return super().parameters | {"num_blocks": self.num_blocks, "block_bytes": self.block_bytes}

    def name_parts(self) -> list[str]:
        return [self.dtype, "x".join(map(str, self.shape)), f"L{self.num_layers}"]

    def scratch_bytes(self) -> int:
        # Filling and verifying go through host memory, a layer at a time.
        return 2 * self.num_blocks * self.block_bytes
