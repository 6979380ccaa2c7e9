"""The cases that move a KV cache: layers of equal blocks."""

import math
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, JsonValue, model_validator

from raiden_perf.model.cases import DTYPE_BYTES, BaseCase, Count, DtypeField, Shape
from raiden_perf.model.pools import Framework

#: The native engine's limits, which a suite must meet without loading it.
MAX_LAYERS = 2**16
MAX_BLOCKS = 2**24
#: Tokens in one block, by default. A cache holds whole blocks.
PAGE_TOKENS = 128

# Left out at 1, so that release 0.1.0's worker reads the case as it is.
Ranks = Annotated[int, Field(strict=True, ge=1, le=1024, exclude_if=lambda count: count == 1)]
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
        description="Take the geometry from a model: a config.json, a name such as llama-3-8b, "
        "or OWNER/NAME on the Hugging Face Hub.",
    )
    tokens: Count | None = Field(default=None, description="The tokens in that model's cache.")
    page_tokens: Count | None = Field(
        default=None,
        exclude_if=lambda count: count is None,
        description=f"The tokens in a page of it. Default: {PAGE_TOKENS}.",
    )

    @classmethod
    def layer_fields(cls, shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
        """The fields that give layers of this shape and type."""
        return {"shape": shape, "dtype": dtype}

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        num_blocks = self.cache_blocks
        if self.num_layers > MAX_LAYERS or num_blocks > MAX_BLOCKS:
            raise ValueError(
                f"num_layers is {self.num_layers} and num_blocks {num_blocks}, but a cache has at "
                f"most {MAX_LAYERS} layers of {MAX_BLOCKS} blocks"
            )
        return self

    @property
    def block_bytes(self) -> int:
        raise NotImplementedError

    @property
    def strides(self) -> tuple[int, int]:
        """On the sender and on the receiver: one block in this many is moved."""
        return 1, 1

    @property
    def cache_blocks(self) -> int:
        """Of one set, in a layer, on either side."""
        return self.payload_bytes // self.num_layers // self.block_bytes * max(self.strides)

    def _name_ending(self) -> list[str]:
        serving = [self.model + (f"@{self.tokens}" if self.tokens else "")] if self.model else []
        return [*(["scatter"] if self.scatter else []), *serving]


class ReshardingCase(TransferCase):
    """One rank's transfer to another, where the sides may cut the KV heads into other parts.

    A block is then the heads of one token that both ranks hold. The side with fewer ranks has other
    heads between two such blocks.
    """

    tp_sender: Ranks = Field(default=1, description="The sender's tensor-parallel size.")
    tp_receiver: Ranks = Field(default=1, description="The receiver's.")

    @model_validator(mode="after")
    def _ranks_share_whole_heads(self) -> Self:
        fewer, more = sorted((self.tp_sender, self.tp_receiver))
        if more % fewer:
            raise ValueError(f"of tp_sender and tp_receiver, {more} is no multiple of {fewer}")
        if more > fewer and self.cache_blocks // max(self.strides) % (self.page_tokens or 1):
            raise ValueError(f"the blocks are not whole pages of {self.page_tokens} tokens")
        return self

    @property
    def strides(self) -> tuple[int, int]:
        most = max(self.tp_sender, self.tp_receiver)
        return most // self.tp_sender, most // self.tp_receiver

    def set_bytes(self) -> int:
        return self.payload_bytes * max(self.strides)

    def _name_ending(self) -> list[str]:
        ranks = (self.tp_sender, self.tp_receiver)
        parts = ["TP{}to{}".format(*ranks)] if max(ranks) > 1 else []
        if self.scatter and max(self.strides) > 1 and self.page_tokens:
            parts.append(f"page{self.page_tokens}")
        return [*parts, *super()._name_ending()]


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
        return 2 * self.cache_blocks * self.block_bytes
