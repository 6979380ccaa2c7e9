"""What can be measured. A benchmark is a subclass of `BaseCase`, and a case an instance."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    get_args,
    get_origin,
)

from pydantic import BeforeValidator, Field, JsonValue, SerializeAsAny, model_validator

from raiden_perf import plugins
from raiden_perf.errors import UsageError
from raiden_perf.model.base import Model
from raiden_perf.model.hops import Hop
from raiden_perf.model.members import PAIR, Member, Role
from raiden_perf.model.pools import Framework
from raiden_perf.model.results import Better, Result, Status
from raiden_perf.model.series import Slot

if TYPE_CHECKING:
    from raiden_perf.timing.context import Context

CacheMode = Literal["warm", "rotate", "flush", "both"]

DTYPE_BYTES = {"bf16": 2, "fp16": 2, "fp32": 4, "int32": 4, "fp8": 1}
#: What the frameworks and TPU Sync's scripts call the same types.
DTYPE_ALIASES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float8_e4m3fn": "fp8"}
#: The frameworks' own copies, which `dma` measures beside the engine.
BASELINES = ("pinned", "standard")
MAX_PARALLELISM = 64

MIB = 2**20
# A case does not know its machine, so estimates assume that this much outgrows its caches.
_COLD_BYTES = 256 * MIB


def canonical_dtype(name: object) -> object:
    return DTYPE_ALIASES.get(name, name) if isinstance(name, str) else name


Dtype = Annotated[Literal["bf16", "fp16", "fp32", "int32", "fp8"], BeforeValidator(canonical_dtype)]
DtypeField = Annotated[Dtype, Field(description="bf16, fp16, fp32, int32 or fp8.")]
Count = Annotated[int, Field(strict=True, ge=1, le=2**40)]
Streams = Annotated[
    int, Field(strict=True, ge=1, le=MAX_PARALLELISM, description="Streams on each link.")
]
Slots = Annotated[int, Field(ge=1, le=64, description="Staging slots.")]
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
    #: The most fresh processes that share a night's budget. None derives it from the budget.
    slices: int | None = Field(default=None, ge=1, le=20, exclude_if=lambda count: count is None)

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
    """A benchmark. Its fields are the keys of a suite and the flags of `raiden-perf bench`.

    The scheduler loads it too, so its module imports no framework until `run` is called.
    """

    #: The sides that write a result document for the case. On one machine they take turns.
    roles: ClassVar[tuple[Role, ...]] = ("receiver",)
    #: Whether those sides do the very same work, so that on one machine each repeats the other.
    sides_are_alike: ClassVar[bool] = False
    #: Whether both sides run it at once.
    paired: ClassVar[bool] = False
    #: Whether a paired case talks to `context.group`, and so may have any number of `members`.
    grouped: ClassVar[bool] = False
    metrics: ClassVar[dict[str, Metric]] = {"bandwidth": BANDWIDTH}
    #: The hops that its figure is made of, if there are several.
    hops: ClassVar[tuple[Hop, ...]] = ()
    #: False if it cannot check the work that it times. Its results then pass unverified.
    verifies: ClassVar[bool] = True
    #: False if a short run gives no sound figure, so that a night cuts it only when told to.
    is_sliced: ClassVar[bool] = True
    #: Whether a case names programs to run, so that only a trusted suite may hold one.
    runs_commands: ClassVar[bool] = False
    #: Keys that are no fields, but from which fields derive: each one's type and description.
    shorthands: ClassVar[dict[str, tuple[type, str]]] = {}
    #: The fewest samples that `raiden-perf bench` takes without a suite.
    samples_by_hand: ClassVar[int] = 10

    benchmark: str
    #: None moves or computes nothing on a framework's device.
    framework: Framework | None = None
    engine: str = ""
    cache_mode: CacheMode = "warm"
    #: How many sets of buffers to rotate through; 0 derives it from the last-level cache.
    rotating_buffer_size: int = Field(default=0, ge=0, le=65536)
    sampling: Sampling = Sampling()

    @model_validator(mode="after")
    def _count_needs_rotation(self) -> Self:
        if self.rotating_buffer_size and not self.rotates:
            raise ValueError("rotating_buffer_size needs the cache mode rotate or both")
        return self

    @classmethod
    def frameworks_for(cls, fields: Mapping[str, Any]) -> Sequence[Framework | None]:
        """Those on which a suite runs a case that names none."""
        field = cls.model_fields["framework"]
        return get_args(field.annotation) if field.default else [None]

    @classmethod
    def takes_list(cls, key: str) -> bool:
        """Whether one value of this key is a list, as a shape is."""
        return key in cls.model_fields and get_origin(cls.model_fields[key].annotation) is tuple

    def run(self, context: "Context") -> Sequence[Result]:
        """This member's part. Of a paired case, one side returns the results and the other none."""
        raise NotImplementedError

    def require(self, context: "Context") -> None:
        """Raise if the case cannot run on this host, before any work starts."""

    def subject_modules(self, engine: str) -> Sequence[str]:
        """The top-level modules that a result of this engine measures; the first loaded counts."""
        return [type(self).__module__.partition(".")[0]]

    @property
    def process(self) -> tuple[Framework, str]:
        """Cases that differ in this never share a process: a framework, and any other library."""
        return self.framework or "numpy", ""

    @property
    def members(self) -> tuple[Member, ...]:
        """Those that a pool needs for it."""
        return PAIR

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
        return "-".join([*self.name_parts(), *rotation])

    @property
    def label(self) -> str:
        """The whole case in one line, for progress and for filters."""
        parts = (self.benchmark, self.name, self.framework, self.engine, self.cache_mode)
        return "/".join(part for part in parts if part)

    @property
    def payload_bytes(self) -> int:
        """The bytes that one timed call moves or reads."""
        return 0

    @property
    def memory_bytes(self) -> int:
        """An estimate of what one side needs, device memory included, beside its libraries."""
        rotation = (
            1 + math.ceil(_COLD_BYTES / (self.payload_bytes or _COLD_BYTES)) if self.rotates else 1
        )
        sets = self.rotating_buffer_size or rotation
        return sets * self.set_bytes() + self.scratch_bytes() + self.flushes * _COLD_BYTES

    @property
    def shared_memory_bytes(self) -> int:
        """The same for a machine that holds all its members."""
        return self.memory_bytes * (2 if self.paired else 1)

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
        return [self.slot(metric, "pair" if self.paired else side) for metric in self.metrics]

    def name_parts(self) -> list[str]:
        """By default each of the benchmark's own fields, as `key=value`."""
        own = self.model_dump(mode="json", exclude=set(BaseCase.model_fields))
        return [f"{key}={value}" for key, value in own.items()] or ["default"]

    def set_bytes(self) -> int:
        """The memory of one of the sets of buffers that it rotates through."""
        return self.payload_bytes

    def scratch_bytes(self) -> int:
        return 0


def _of_its_benchmark(value: object) -> object:
    if not isinstance(value, dict):
        return value
    try:
        return case_type(str(value.get("benchmark", ""))).model_validate(value)
    except UsageError as error:
        raise ValueError(str(error)) from None


Case = Annotated[SerializeAsAny[BaseCase], BeforeValidator(_of_its_benchmark)]


def benchmark_names() -> list[str]:
    return plugins.names("benchmark")


@functools.cache
def case_type(benchmark: str) -> type[BaseCase]:
    kind = plugins.load("benchmark", benchmark, BaseCase)
    if kind.model_fields["benchmark"].default != benchmark:
        raise UsageError(f"{kind.__name__}.benchmark must be '{benchmark}', as its entry point is")
    return kind


def find_case_type(benchmark: str) -> type[BaseCase] | None:
    """None for a series that was imported, or whose plug-in is no longer installed."""
    return case_type(benchmark) if benchmark in benchmark_names() else None


def find_metric(benchmark: str, metric: str) -> Metric | None:
    kind = find_case_type(benchmark)
    return kind.metrics.get(metric) if kind else None


def without_value(slot: Slot, status: Status, reason: str, **fields: Any) -> Result:
    """The result of a slot that has no figure, with the unit that its figure would have."""
    unit, better, _ = find_metric(slot.benchmark, slot.metric) or BANDWIDTH
    described = {**slot.slot.model_dump(), "unit": unit, "better": better, **fields}
    return Result(**described, status=status, reason=reason)
