"""What the benchmarks that run on any engine share."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from raiden_perf import plugins
from raiden_perf.engines import Engine, engine_type, load_engine
from raiden_perf.engines.base import Operation, Transfer, TransferSetup
from raiden_perf.errors import UsageError
from raiden_perf.model.base import Model, parse
from raiden_perf.model.cases import BaseCase
from raiden_perf.model.geometry import TensorCase, TransferCase
from raiden_perf.model.pools import Framework
from raiden_perf.timing.context import Context


class OnEngine(BaseCase):
    """A case that names its engine."""

    #: What it asks of an engine.
    operation: ClassVar[Operation]

    engine: str = Field(default="native", description=f"{', '.join(plugins.names('engine'))}.")
    # Left out when empty, so that release 0.1.0's worker reads the case as it is.
    options: dict[str, JsonValue] = Field(
        default={}, exclude_if=lambda options: not options, description="The engine's own settings."
    )

    @field_validator("engine")
    @classmethod
    def _engine_has_the_operation(cls, name: str) -> str:
        try:
            if engine_type(name).supports(cls.operation):
                return name
        except UsageError as error:
            raise ValueError(str(error)) from None
        raise ValueError(f"the {name} engine cannot run {cls.model_fields['benchmark'].default}")

    @field_validator("options")
    @classmethod
    def _without_defaults(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Spelling out a default must not start another series."""
        if not options or "engine" not in info.data:
            return options
        name = info.data["engine"]
        try:
            checked: Model = parse(engine_type(name).Options, options, f"for the {name} engine")
        except UsageError as error:
            raise ValueError(str(error)) from None
        return checked.model_dump(mode="json", exclude_defaults=True)

    @model_validator(mode="after")
    def _engine_takes_framework(self) -> Self:
        taken = engine_type(self.engine).frameworks
        if self.framework and self.framework not in taken:
            raise ValueError(f"the {self.engine} engine needs the framework {' or '.join(taken)}")
        return self

    @classmethod
    def frameworks_for(cls, fields: Mapping[str, Any]) -> Sequence[Framework | None]:
        own = super().frameworks_for(fields)
        name = fields.get("engine")
        if name not in plugins.names("engine"):
            return own
        return [each for each in own if each in (None, *engine_type(str(name)).frameworks)]

    def load_engine(self) -> Engine:
        return load_engine(self.engine, self.options)

    def require(self, context: Context) -> None:
        self.load_engine().require(context.device if self.framework else None)

    def subject_modules(self, engine: str) -> Sequence[str]:
        kind = engine_type(engine)
        return kind.modules or [kind.__module__.partition(".")[0]]

    @property
    def process(self) -> tuple[Framework, str]:
        # A library reads its settings once, and its threads may outlive its case.
        is_ours = list(self.subject_modules(self.engine)) == ["raiden_perf"]
        return self.framework or "numpy", "" if is_ours else f"{self.engine} {self.options}"

    def option_parts(self) -> list[str]:
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in self.options.items()}
        return [f"{key}={texts[key]}" for key in sorted(texts)]


class EngineCase(OnEngine, TransferCase):
    """A case whose engine moves layers of blocks."""

    def open_transfer(self, context: Context, setup: TransferSetup) -> Transfer:
        engine = self.load_engine()
        engine.require(context.device if self.framework else None)
        return engine.open_push(setup) if self.operation == "push" else engine.open_read(setup)

    def _name_ending(self) -> list[str]:
        return [*super()._name_ending(), *self.option_parts()]


class EngineTensorCase(EngineCase, TensorCase):
    framework: Framework = Field(default="numpy", description="numpy, jax or torch.")

    def require(self, context: Context) -> None:
        super().require(context)
        # One block shows whether the shape can be sharded.
        context.device.allocate((1, *self.shape[1:]), self.dtype, 1)
