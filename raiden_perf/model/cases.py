"""What can be measured: one frozen model for each benchmark."""

import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from raiden_perf.model.base import Model
from raiden_perf.model.hops import HOPS, Hop
from raiden_perf.model.members import Role
from raiden_perf.model.pools import Framework
from raiden_perf.model.results import Better, Result, Status
from raiden_perf.model.series import Slot

Engine = Literal["native", "tpu_sync"]
CacheMode = Literal["warm", "rotate", "flush", "both"]

DTYPE_BYTES = {"bf16": 2, "fp16": 2, "fp32": 4, "int32": 4, "fp8": 1}
#: What the frameworks and TPU Sync's scripts call the same types.
DTYPE_ALIASES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float8_e4m3fn": "fp8"}
#: The frameworks' own copies, which `dma` measures beside the engine.
BASELINES = ("pinned", "standard")
MAX_PARALLELISM = 64
#: The native engine's limits, which a suite must meet without loading it.
MAX_LAYERS = 2**16
MAX_BLOCKS = 2**24

MIB = 2**20
# A case does not know its machine, so estimates assume that this much outgrows its caches.
_COLD_BYTES = 256 * MIB
_STAGING_SLOT_BYTES = 4 * MIB


def canonical_dtype(name: object) -> object:
    return DTYPE_ALIASES.get(name, name) if isinstance(name, str) else name


Dtype = Annotated[Literal["bf16", "fp16", "fp32", "int32", "fp8"], BeforeValidator(canonical_dtype)]
Count = Annotated[int, Field(strict=True, ge=1, le=2**40)]
Streams = Annotated[int, Field(strict=True, ge=1, le=MAX_PARALLELISM)]
Shape = Annotated[tuple[Count, ...], Field(min_length=2, max_length=8)]


class Sampling(Model):
    """When to stop: once the interval is tight or the budget is spent, within the counts."""

    budget_s: float = Field(default=2.0, gt=0)
    min_samples: Count = 10
    max_samples: Count = 1000
    #: The fewest warm-ups; more are taken until the samples are steady.
    warmups: int = Field(default=3, ge=0)
    #: Half the width of the median's 95 % interval, as a fraction of the median.
    target_interval: float = Field(default=0.01, gt=0, lt=1)

    @model_validator(mode="after")
    def _counts_are_in_order(self) -> Self:
        if self.min_samples > self.max_samples:
            raise ValueError(
                f"min_samples ({self.min_samples}) is above max_samples ({self.max_samples})"
            )
        return self


class Metric(NamedTuple):
    unit: str
    better: Better
    #: The hop of a read that it measures alone, if it does.
    hop: Hop | None = None


BANDWIDTH = Metric("B/s", "higher")
LATENCY = Metric("s", "lower")


class BaseCase(Model):
    """What every benchmark's case has."""

    #: The sides that write a result document for the case, in the order in which they run it.
    roles: ClassVar[tuple[Role, ...]] = ("receiver",)
    #: Whether both sides run it at once.
    paired: ClassVar[bool] = False
    metrics: ClassVar[dict[str, Metric]] = {"bandwidth": BANDWIDTH}
    #: The hops that its figure is made of, if there are several.
    hops: ClassVar[tuple[Hop, ...]] = ()
    #: False if it cannot check the work that it times. Its results then pass unverified.
    verifies: ClassVar[bool] = True
    #: Whether a case names programs to run, so that only a trusted suite may hold one.
    runs_commands: ClassVar[bool] = False

    benchmark: str
    framework: Framework | None = "numpy"
    engine: str = "native"
    cache_mode: CacheMode = "warm"
    #: How many sets of buffers to rotate through; 0 derives it from the last-level cache.
    rotating_buffer_size: int = Field(default=0, ge=0, le=65536)
    sampling: Sampling = Sampling()

    @model_validator(mode="after")
    def _count_needs_rotation(self) -> Self:
        if self.rotating_buffer_size and not self.rotates:
            raise ValueError("rotating_buffer_size needs the cache mode rotate or both")
        return self

    @property
    def rotates(self) -> bool:
        return self.cache_mode in ("rotate", "both")

    @property
    def flushes(self) -> bool:
        return self.cache_mode in ("flush", "both")

    @property
    def name(self) -> str:
        """Every parameter that changes the figure and that a slot has no field for."""
        rotation = [f"R{self.rotating_buffer_size}"] if self.rotating_buffer_size else []
        return "-".join([*self._name_parts(), *rotation])

    @property
    def label(self) -> str:
        """The whole case in one line, for progress and for filters."""
        parts = (self.benchmark, self.name, self.framework, self.engine, self.cache_mode)
        return "/".join(part for part in parts if part)

    @property
    def payload_bytes(self) -> int:
        """The bytes that one timed call moves or reads."""
        raise NotImplementedError

    @property
    def memory_bytes(self) -> int:
        """An estimate of what one side needs, device memory included, beside its libraries."""
        rotation = 1 + math.ceil(_COLD_BYTES / self.payload_bytes) if self.rotates else 1
        sets = self.rotating_buffer_size or rotation
        return sets * self._set_bytes() + self._scratch_bytes() + self.flushes * _COLD_BYTES

    @property
    def parameters(self) -> dict[str, JsonValue]:
        """What a result records of its case."""
        in_slot = {"benchmark", "framework", "engine", "cache_mode"}
        return self.model_dump(mode="json", exclude={*in_slot, "sampling"}, exclude_none=True)

    def slots(self, role: Role | None = None) -> tuple[Slot, ...]:
        """Every result that a night must hold for the case, or those that one side reports."""
        sides = [side for side in self.roles if role in (None, side)]
        return tuple(slot for side in sides for slot in self._slots(side))

    def owns(self, slot: Slot) -> bool:
        """Whether a result of this slot comes from this case."""
        return any(own.covers(slot) for own in self.slots())

    def without_controls(self) -> Self:
        """The case without what it measures only for comparison."""
        return self

    def slot(self, metric: str, role: str, engine: str | None = None) -> Slot:
        return Slot(
            benchmark=self.benchmark,
            case_name=self.name,
            metric=metric,
            engine=engine or self.engine,
            framework=self.framework or "",
            role=role,
            cache_mode=self.cache_mode,
        )

    def without_values(
        self, status: Status, reason: str, role: Role | None = None, **fields: Any
    ) -> tuple[Result, ...]:
        """A result that is not `ok` for each of `slots(role)`."""
        fields = {"parameters": self.parameters, "payload_bytes": self.payload_bytes, **fields}
        return tuple(without_value(slot, status, reason, **fields) for slot in self.slots(role))

    def _slots(self, side: Role) -> list[Slot]:
        return [self.slot("bandwidth", "pair")]

    def _name_parts(self) -> list[str]:
        raise NotImplementedError

    def _set_bytes(self) -> int:
        return self.payload_bytes

    def _scratch_bytes(self) -> int:
        return 0


class TransferCase(BaseCase):
    """A case that moves layers of blocks."""

    num_layers: Count
    #: Move the blocks in shuffled order, as a paged cache has them.
    scatter: bool = False
    #: What the geometry was derived from, if it was: see `raiden_perf.model.serving`.
    model: str | None = None
    tokens: Count | None = None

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
        serving = [f"{self.model}@{self.tokens}"] if self.model else []
        return [*(["scatter"] if self.scatter else []), *serving]


class TensorCase(TransferCase):
    """A case that moves a framework's tensors: one for each layer, with its blocks on axis 0."""

    framework: Framework = "numpy"
    engine: Engine = "native"
    dtype: Dtype
    shape: Shape

    @model_validator(mode="after")
    def _engine_takes_framework(self) -> Self:
        if self.engine == "tpu_sync" and self.framework == "numpy":
            raise ValueError("the tpu_sync engine needs the framework jax or torch")
        return self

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

    def _name_parts(self) -> list[str]:
        return [self.dtype, "x".join(map(str, self.shape)), f"L{self.num_layers}"]

    def _scratch_bytes(self) -> int:
        # Filling and verifying go through host memory, a layer at a time.
        return 2 * self.num_blocks * self.block_bytes


class DmaCase(TensorCase):
    """Device to host and back, on one host."""

    roles = ("sender", "receiver")
    metrics = {f"{hop}_bandwidth": BANDWIDTH._replace(hop=hop) for hop in HOPS[::2]}

    benchmark: Literal["dma"] = "dma"
    dtype: Dtype = "bf16"
    shape: Shape = (16, 128, 8, 2, 128)
    num_layers: Count = 64
    #: Measure the framework's own copies too. They move whole tensors, so not with `scatter`.
    baselines: bool = True

    @property
    def engines(self) -> tuple[str, ...]:
        return (self.engine, *(BASELINES if self.baselines and not self.scatter else ()))

    def without_controls(self) -> Self:
        return self.model_copy(update={"baselines": False})

    def _slots(self, side: Role) -> list[Slot]:
        metrics = ("d2h_bandwidth", "h2d_bandwidth")
        return [self.slot(metric, side, engine) for engine in self.engines for metric in metrics]

    def _name_parts(self) -> list[str]:
        return [*super()._name_parts(), *self._name_ending()]

    def _set_bytes(self) -> int:
        # Each engine has a cache on both ends, and JAX's copies make new ones beside the old.
        caches = 2 + (4 if self.framework == "jax" else 2) * (len(self.engines) - 1)
        # When they rotate, each direction has sets of its own.
        return (2 if self.rotates else 1) * caches * self.payload_bytes


class D2dReadCase(TensorCase):
    """The receiver's device reads the sender's. `num_blocks` and `block_size` may give `shape`."""

    paired = True
    hops = HOPS

    benchmark: Literal["d2d_read"] = "d2d_read"
    dtype: Dtype = "fp32"
    shape: Shape = (512, 32, 2, 8, 128)
    num_layers: Count = 8
    #: Streams on each link.
    parallelism: Streams = 1
    num_slots: int = Field(default=2, ge=1, le=64)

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

    def _name_parts(self) -> list[str]:
        streams = [f"P{self.parallelism}", f"S{self.num_slots}"]
        return [*super()._name_parts(), *streams, *self._name_ending()]

    def _set_bytes(self) -> int:
        if self.engine == "tpu_sync":
            return (1 + self.num_slots) * self.payload_bytes
        slot_bytes = max(_STAGING_SLOT_BYTES, self.block_bytes)
        return self.payload_bytes + self.parallelism * self.num_slots * slot_bytes


class H2hCase(TransferCase):
    """The sender pushes host memory into the receiver's."""

    paired = True
    metrics = {"bandwidth": BANDWIDTH._replace(hop="wire")}

    benchmark: Literal["h2h"] = "h2h"
    framework: None = None
    engine: Literal["native"] = "native"
    num_layers: Count = 32
    num_blocks: Count = 64
    #: In bytes.
    block_size: Count = MIB
    #: Streams on each link.
    parallelism: Streams = 1
    busy_poll: bool = False

    @property
    def block_bytes(self) -> int:
        return self.block_size

    @property
    def payload_bytes(self) -> int:
        return self.num_layers * self.num_blocks * self.block_size

    @property
    def parameters(self) -> dict[str, JsonValue]:
        return super().parameters | {"block_bytes": self.block_bytes}

    def _name_parts(self) -> list[str]:
        blocks = f"{_exact_size(self.block_size)}x{self.num_blocks}"
        polling = ["busypoll"] if self.busy_poll else []
        streams = f"P{self.parallelism}"
        return [blocks, f"L{self.num_layers}", streams, *polling, *self._name_ending()]


class AttentionCase(BaseCase):
    """One query token against K and V of shape (1, num_kv_heads, seq_len, head_dim)."""

    metrics = {"latency": LATENCY, "bandwidth": BANDWIDTH}

    benchmark: Literal["attention"] = "attention"
    framework: Literal["jax", "torch"] = "torch"
    engine: Literal["sdpa"] = "sdpa"
    cache_mode: CacheMode = "rotate"
    dtype: Annotated[Literal["bf16", "fp16", "fp32"], BeforeValidator(canonical_dtype)] = "fp16"
    seq_len: Count = 1024
    num_heads: Count = 32
    num_kv_heads: Count = 32
    head_dim: Count = 128

    @model_validator(mode="before")
    @classmethod
    def _as_many_kv_heads_by_default(cls, data: Any) -> Any:
        has_heads = isinstance(data, dict) and "num_heads" in data
        return {"num_kv_heads": data["num_heads"], **data} if has_heads else data

    @model_validator(mode="after")
    def _heads_form_groups(self) -> Self:
        if self.num_heads % self.num_kv_heads:
            raise ValueError(
                f"num_heads ({self.num_heads}) must be a multiple of "
                f"num_kv_heads ({self.num_kv_heads})"
            )
        return self

    @property
    def payload_bytes(self) -> int:
        return 2 * self.seq_len * self.num_kv_heads * self.head_dim * DTYPE_BYTES[self.dtype]

    def _slots(self, side: Role) -> list[Slot]:
        return [self.slot("latency", side), self.slot("bandwidth", side)]

    def _name_parts(self) -> list[str]:
        heads = f"H{self.num_heads}x{self.head_dim}"
        return [self.dtype, f"T{self.seq_len}", heads, f"KV{self.num_kv_heads}"]

    def _scratch_bytes(self) -> int:
        # The reference holds K and V in float32, and so may the framework.
        return 2 * self.payload_bytes * 4 // DTYPE_BYTES[self.dtype]


PairCase = H2hCase | D2dReadCase
Case = Annotated[DmaCase | H2hCase | D2dReadCase | AttentionCase, Field(discriminator="benchmark")]
CASE_TYPES: dict[str, type[Case]] = {
    "dma": DmaCase,
    "h2h": H2hCase,
    "d2d_read": D2dReadCase,
    "attention": AttentionCase,
}


def benchmark_names() -> list[str]:
    return list(CASE_TYPES)


def find_case_type(benchmark: str) -> type[BaseCase] | None:
    """None for a series that was imported, or whose plug-in is no longer installed."""
    return CASE_TYPES.get(benchmark)


def find_metric(benchmark: str, metric: str) -> Metric | None:
    kind = find_case_type(benchmark)
    return kind.metrics.get(metric) if kind else None


def without_value(slot: Slot, status: Status, reason: str, **fields: Any) -> Result:
    """The result of a slot that has no figure, with the unit that its figure would have."""
    is_time = slot.metric == "latency"
    return Result(
        **slot.slot.model_dump(),
        status=status,
        reason=reason,
        unit="s" if is_time else "B/s",
        better="lower" if is_time else "higher",
        **fields,
    )


def _exact_size(nbytes: int) -> str:
    units = (("GiB", 2**30), ("MiB", MIB), ("KiB", 2**10), ("B", 1))
    return next(f"{nbytes // size}{unit}" for unit, size in units if nbytes % size == 0)
