"""All that JAX compiles for a cache. `make test-tpu-compile` gives each to the TPU's compiler."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Format, Layout, with_layout_constraint
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from raiden_perf.devices import pattern
from raiden_perf.devices.base import split_axis
from raiden_perf.errors import UsageError

_AXIS_NAME = "devices"
# Given all its vector memory, the compiler unrolls the pattern's hash for 9 s in place of 0.5 s.
_QUICK_ON_TPU: dict[str, Any] = {"xla_tpu_scoped_vmem_limit_kib": 512}


def shard_axis(shape: Sequence[int], devices: int) -> int:
    if axis := split_axis(shape, devices):
        return axis
    raise UsageError(
        f"JAX cannot shard the shape {tuple(shape)} over {devices} devices: "
        f"make an axis after the first a multiple of {devices}"
    )


def layer_format(shape: Sequence[int], devices: Sequence[Any], *, row_major: bool) -> Format:
    """Left to choose, a TPU may put the blocks' axis innermost, where no engine can copy one."""
    axis = shard_axis(shape, len(devices))
    layout = Layout(major_to_minor=tuple(range(len(shape)))) if row_major else None
    return Format(layout, _split(Mesh(devices, (_AXIS_NAME,)), *[None] * axis, _AXIS_NAME))


@dataclass(frozen=True)
class Program:
    """A function with the types of its arguments, compiled when it is first called."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Any
    #: Whether the result takes the place, and the memory, of the first argument.
    in_place: bool = False
    #: Whether it may run inside a timer.
    timed: bool = False

    @functools.cached_property
    def compiled(self) -> Any:
        jitted = jax.jit(
            self.function,
            out_shardings=self.result,
            donate_argnums=(0,) if self.in_place else (),
            keep_unused=True,
        )
        sharding = getattr(self.result, "sharding", self.result)
        with jax.enable_x64(True):
            lowered = jitted.lower(*self.arguments)
        if sharding.mesh.devices.flat[0].platform == "tpu" and not self.timed:
            # For an unusual shape, that little may not be enough.
            with suppress(jax.errors.JaxRuntimeError):
                return lowered.compile(_QUICK_ON_TPU)
        return lowered.compile()

    def __call__(self, *arguments: Any) -> Any:
        with jax.enable_x64(True):
            return self.compiled(*arguments)


@functools.cache
def zeros(shape: tuple[int, ...], dtype: np.dtype[Any], wanted: Format) -> Program:
    return Program(lambda: jnp.zeros(shape, dtype), (), wanted)


@functools.cache
def layer_programs(
    shape: tuple[int, ...], dtype: np.dtype[Any], actual: Format, count: int
) -> "LayerPrograms":
    return LayerPrograms(shape, dtype, actual, count)


@dataclass(frozen=True)
class LayerPrograms:
    """The programs for layers of one kind, each over `count` of their blocks."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    format: Format
    count: int

    @functools.cached_property
    def fill(self) -> Program:
        """From a layer, its first block and the blocks' keys to the layer."""

        def fill(piece: Any, first: Any, keys: Any) -> Any:
            return jax.lax.dynamic_update_slice_in_dim(piece, self._pattern(piece, keys), first, 0)

        return self._update(fill, self._on_all(np.int32), self._on_all(np.int64, self.count))

    @functools.cached_property
    def poison(self) -> Program:
        """From a layer and its first block to the layer."""

        def poison(piece: Any, first: Any) -> Any:
            blocks = jnp.full((self.count, *piece.shape[1:]), pattern.poison_element(self.dtype))
            return jax.lax.dynamic_update_slice_in_dim(piece, blocks, first, 0)

        return self._update(poison, self._on_all(np.int32))

    @functools.cached_property
    def differs(self) -> Program:
        """From what `fill` takes to whether each shard of each block lacks its pattern."""

        def differs(piece: Any, first: Any, keys: Any) -> Any:
            blocks = jax.lax.dynamic_slice_in_dim(piece, first, self.count)
            return (blocks != self._pattern(piece, keys)).any(tuple(range(1, piece.ndim)))[None]

        by_shard = _split(self._sharding.mesh, _AXIS_NAME)
        arguments = self.fill.arguments
        return Program(self._per_shard(differs, arguments, by_shard), arguments, by_shard)

    @functools.cached_property
    def gather(self) -> Program:
        """From a layer and block ids to those blocks."""
        arguments = (self._layer, self._on_all(np.uint32, self.count))
        gather = self._per_shard(lambda piece, ids: piece[ids], arguments, self._sharding)
        return Program(gather, arguments, self._sharding, timed=True)

    @functools.cached_property
    def scatter(self) -> Program:
        """From a layer, block ids and those blocks to the layer."""
        scatter = self._update(
            lambda piece, ids, new: piece.at[ids].set(new, unique_indices=True),
            self._on_all(np.uint32, self.count),
            _typed((self.count, *self.shape[1:]), self.dtype, self._sharding),
        )
        return replace(scatter, timed=True)

    @property
    def _sharding(self) -> Any:
        return self.format.sharding

    @property
    def _layer(self) -> Any:
        return _typed(self.shape, self.dtype, self.format)

    def _on_all(self, dtype: type, *shape: int) -> Any:
        return _typed(shape, dtype, _split(self._sharding.mesh))

    def _update(self, function: Callable[..., Any], *others: Any) -> Program:
        arguments = (self._layer, *others)
        update = self._per_shard(function, arguments, self._sharding)
        return Program(update, arguments, self.format, in_place=True)

    def _per_shard(self, function: Any, arguments: tuple[Any, ...], result: Any) -> Any:
        specs = tuple(argument.sharding.spec for argument in arguments)
        return jax.shard_map(function, mesh=result.mesh, in_specs=specs, out_specs=result.spec)

    def _pattern(self, piece: Any, keys: Any) -> Any:
        """This shard's pieces of the blocks that have these keys."""
        shape = (len(keys), *piece.shape[1:])
        index = jax.lax.axis_index(_AXIS_NAME).astype(np.int64) * math.prod(shape[1:])
        for axis in range(1, len(shape)):
            index += jax.lax.broadcasted_iota(np.int64, shape, axis) * math.prod(shape[axis + 1 :])
        keys = jnp.expand_dims(keys, tuple(range(1, len(shape))))
        blocks = pattern.elements(keys, index * self.dtype.itemsize).astype(self.dtype)
        # Or else it may be made in another layout, and copied.
        order = self.format.layout.major_to_minor  # type: ignore[union-attr]
        return with_layout_constraint(blocks, Layout(major_to_minor=order))  # type: ignore[no-untyped-call]


def _split(mesh: Mesh, *axis_names: str | None) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*axis_names))  # type: ignore[no-untyped-call]


def _typed(shape: tuple[int, ...], dtype: Any, placement: Any) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=placement)  # type: ignore[no-untyped-call]
