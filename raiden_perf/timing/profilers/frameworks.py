"""The frameworks' own traces, which alone see inside a device."""

import gzip
import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from raiden_perf.timing.profilers.base import Profiler, Stacks, Window, within
from raiden_perf.timing.profilers.chrome_trace import Event, read_events


class JaxTrace(Profiler):
    name = "jax"

    def start(self, folder: Path, stack: ExitStack) -> None:
        import jax

        self._folder = folder
        options = jax.profiler.ProfileOptions()
        # It would slow every Python call, and py-spy has those.
        options.python_tracer_level = 0
        jax.profiler.start_trace(folder, profiler_options=options)

    def mark(self, marker: str) -> AbstractContextManager[object]:
        import jax

        annotation: AbstractContextManager[object] = jax.profiler.TraceAnnotation(marker)
        return annotation

    def stop(self) -> None:
        import jax

        jax.profiler.stop_trace()  # type: ignore[no-untyped-call]

    def read(self, windows: Sequence[Window]) -> dict[int, Stacks]:
        [path] = self._folder.rglob("*.trace.json.gz")
        return _read(gzip.decompress(path.read_bytes()))


class TorchTrace(Profiler):
    name = "torch"

    def start(self, folder: Path, stack: ExitStack) -> None:
        import torch

        self._path = folder / "trace.json"
        self._profile = torch.profiler.profile()
        self._profile.start()

    def mark(self, marker: str) -> AbstractContextManager[object]:
        import torch

        return torch.profiler.record_function(marker)

    def stop(self) -> None:
        self._profile.stop()

    def read(self, windows: Sequence[Window]) -> dict[int, Stacks]:
        self._profile.export_chrome_trace(str(self._path))
        return _read(self._path.read_bytes())


TRACES: dict[str | None, type[Profiler]] = {"jax": JaxTrace, "torch": TorchTrace}


def _read(trace: bytes) -> dict[int, Stacks]:
    # torch repeats a marker on the GPU's lines, which would count its call twice.
    events = [
        event
        for event in json.loads(trace)["traceEvents"]
        if event.get("cat") != "gpu_user_annotation"
    ]
    return within(*read_events(events, _frame_of))


def _frame_of(event: Event) -> str:
    """XLA numbers its operations anew in each compilation."""
    return re.sub(r"\.\d+$", "", event["name"])
