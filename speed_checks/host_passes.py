"""Counts the bytes that the `tpu` suite takes through the host outside its timers.

    .venv/bin/python -m speed_checks.host_passes

Each case runs for its fewest iterations with small blocks, on CPU devices whose pointers are hidden
and on the stand-in for TPU Sync, and its count is scaled to its real size. A byte counts each time
that it crosses to or from a device, and each time that the host writes or checks it.

"Before" runs the method of release 0.1.0: patterns go through the host, each direction of `dma`
has its own checks, and the native engine has `dma` cases too.
"""

import importlib
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any
from unittest import mock

from raiden_perf.devices import open_device
from raiden_perf.devices.cache import StagedBlockSet
from raiden_perf.model.cases import Sampling
from raiden_perf.model.suites import load_suite
from raiden_perf.testing.engines import run_case
from raiden_perf.timing import copies

TARGET = 1 / 5
KINDS = ("crossings", "host work")


class Tally:
    """The untimed bytes of one small case, by kind."""

    def __init__(self, case: Any) -> None:
        self.bytes: Counter[str] = Counter()
        self._case = case
        self._timing = False

    def watch(self, stack: ExitStack) -> None:
        def count(name: str, kind: str, size: Callable[..., int]) -> None:
            owner, _, attribute = f"raiden_perf.{name}".rpartition(".")
            real = getattr(resolve_name(owner), attribute)

            def counted(*arguments: Any, **keywords: Any) -> Any:
                self.bytes[kind] += 0 if self._timing else size(*arguments)
                return real(*arguments, **keywords)

            stack.enter_context(mock.patch(f"{owner}.{attribute}", counted))

        case = self._case
        for verb in ("read", "write"):
            for cache in ("jax_device.JaxCache", "torch_device.TorchCache"):
                count(f"devices.{cache}.{verb}", "crossings", lambda *given: given[3].nbytes)
        for name in (
            *("torch_copies.TorchCopies.d2h", "torch_copies.TorchCopies.h2d"),
            *("jax_copies.JaxPinnedCopies.d2h", "jax_copies.JaxStandardCopies.d2h"),
            "jax_copies._JaxCopies.h2d",
        ):
            count(f"engines.{name}", "crossings", lambda *_: case.payload_bytes)
        count(
            "engines.tpu_sync.library.Manager.copy",
            "crossings",
            lambda *given: sum(given[4]) * case.block_bytes * case.num_layers,
        )
        for name in ("fill_pattern", "verify_pattern"):
            count(f"_native.{name}", "host work", lambda cache, *_: cache.nbytes)
        # One layer of poison serves for all, which is next to nothing at the real size.
        count("_native.poison", "host work", lambda cache: cache.nbytes * (cache.num_layers > 1))
        stack.enter_context(mock.patch("raiden_perf.timing.loop._without_collections", self._timer))

    @contextmanager
    def _timer(self) -> Iterator[None]:
        self._timing = True
        yield
        self._timing = False


def use_old_method(stack: ExitStack) -> None:
    def checks_for(engine: Any, *_: Any) -> copies.Checks:
        is_opaque = engine.host_set(0) is None
        return (copies._RoundTripChecks if is_opaque else copies._DirectChecks)(engine)

    for name, old in {
        "raiden_perf.benchmarks.dma.checks_for": checks_for,
        "raiden_perf.devices.accelerator_cache.AcceleratorBlockSet": StagedBlockSet,
        "raiden_perf.engines.tpu_sync.held_cache._Refiller": mock.Mock(),
        "raiden_perf.devices.torch_device.TorchCache.refill_by": mock.Mock(),
        # That method took it that torch's tensors stay where they are.
        "tpu_sync.stand_in.moving_tensor.hold": lambda tensor: tensor.data_ptr(),
    }.items():
        stack.enter_context(mock.patch(name, old))


def scaled_down(case: Any) -> Any:
    fewest = case.sampling.min_samples
    sampling = Sampling(budget_s=1e-9, min_samples=fewest, max_samples=fewest)
    fields = {"sampling": sampling, "num_layers": 2}
    if case.paired:
        fields["parallelism"] = 1
    if case.framework:
        return case.model_copy(update=fields | {"shape": (case.num_blocks, 2, 8), "dtype": "int32"})
    return case.model_copy(update=fields | {"block_size": 64})


def suite_gib(framework: str, *, before: bool) -> dict[str, float]:
    # Those that release 0.1.0's method could have run.
    movers = load_suite("tpu").cases([framework], ["dma/", "h2h/", "d2d_read/"])
    cases: list[Any] = [case for case in movers if not getattr(case, "model", None)]
    if before:
        alone = [case.without_controls() for case in cases if not case.paired]
        cases += [case.model_copy(update={"engine": "native"}) for case in alone]
    tallies: dict[str, Tally] = {}
    total = dict.fromkeys(KINDS, 0.0)
    for case in cases:
        small = scaled_down(case)
        if (key := small.model_dump_json()) not in tallies:
            tallies[key] = Tally(small)
            with ExitStack() as stack:
                tallies[key].watch(stack)
                if before:
                    use_old_method(stack)
                for result in run_case(small):
                    assert result.status == "ok", (small.label, result.engine, result.reason)
        # Each host runs a case that is not paired.
        scale = len(case.roles) * case.payload_bytes / small.payload_bytes / 2**30
        for kind in KINDS:
            total[kind] += scale * tallies[key].bytes[kind]
    return total


def main() -> int:
    # On one CPU device, JAX's copies to the host are aliases.
    os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=2")
    import torch

    met = True
    print(f"{'GiB':14}{KINDS[0]:>12}{KINDS[1]:>12}{'together':>12}")
    with tempfile.TemporaryDirectory() as site, ExitStack() as stack:
        sys.path.append(importlib.import_module("tests.support.tpu_sync").install(site))
        # torch pins memory only for an accelerator, and the count is the same without.
        zeros = torch.zeros
        stack.enter_context(
            mock.patch("torch.zeros", lambda size, dtype, **_: zeros(size, dtype=dtype))
        )
        for framework in ("jax", "torch"):
            vars(open_device(framework)).update(addressable=False, lacks_pinning="")
            sums = []
            for name in ("before", "after"):
                gib = suite_gib(framework, before=name == "before")
                sums.append(sum(gib.values()))
                figures = "".join(f"{figure:12,.0f}" for figure in (*gib.values(), sums[-1]))
                print(f"{framework:7}{name:7}{figures}", flush=True)
            print(f"{framework:7}{sums[1] / sums[0]:.1%} are left; the target is {TARGET:.0%}")
            met &= sums[1] <= TARGET * sums[0]
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
