"""Times a transfer of shuffled blocks between two processes, the same way for every library."""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from raiden_perf import _native

LOOPBACK = "127.0.0.1"
TIMEOUT_S = 90.0
_SEED = 7
_MEASURING_S = 0.7
_MIN_SAMPLES = 3


class BenchError(Exception):
    """A measurement gave no figure."""


@dataclass(frozen=True)
class Work:
    block_bytes: int
    num_blocks: int

    @property
    def nbytes(self) -> int:
        return self.block_bytes * self.num_blocks


@dataclass(frozen=True)
class Setting:
    driver: type["Driver"]
    direction: Literal["push", "pull"]
    streams: int

    def __str__(self) -> str:
        parts = (self.direction, self.driver.variant, f"{self.streams} streams")
        return ", ".join(filter(None, parts)).replace("1 streams", "1 stream")


@dataclass(frozen=True)
class Outcome:
    """The median time of a transfer, and the larger side's peak memory beyond its buffers."""

    seconds: float
    overhead_bytes: int


class Driver:
    """One end of a library's transfer. The active end starts each one, and holds the clock."""

    variant: ClassVar[str] = ""
    #: Whether the passive end must call `transfer` too.
    two_sided: ClassVar[bool] = False
    staging_bytes = 0

    def __init__(
        self, setting: Setting, work: Work, active: bool, pipe: Connection, folder: Path
    ) -> None:
        self.work, self.active, self.folder, self._pipe = work, active, folder, pipe
        self.streams = setting.streams
        self.pushes = setting.direction == "push"
        self.is_source = active == self.pushes
        self.orders = [
            np.random.default_rng(side).permutation(work.num_blocks) for side in range(2)
        ]
        self.blocks, self.peer_blocks = self.orders if self.is_source else self.orders[::-1]
        # Every library gets the engine's own aligned memory on huge pages.
        self.cache = _native.BlockCache.allocate(1, work.num_blocks, work.block_bytes)
        self.memory = self.cache.layer(0)
        if self.is_source:
            _native.fill_pattern(self.cache, _SEED)
        self._threads = ThreadPoolExecutor(self.streams)
        self.connect()

    def connect(self) -> None:
        raise NotImplementedError

    def transfer(self) -> None:
        """Move all blocks; on the active end, return only when they have arrived."""
        raise NotImplementedError

    def erase(self) -> None:
        _native.poison(self.cache)

    def verify(self) -> None:
        if mismatch := _native.verify_pattern(self.cache, _SEED, *self.orders):
            raise BenchError(f"corrupt: {mismatch}")

    def exchange(self, mine: object = None) -> Any:
        """Trade values with the other end, which also waits for it."""
        if self.active:
            self._pipe.send(mine)
        theirs = self._pipe.recv()
        if not self.active:
            self._pipe.send(mine)
        return theirs

    def in_parallel(self, stream: Callable[[int], None]) -> None:
        rest = [self._threads.submit(stream, index) for index in range(1, self.streams)]
        stream(0)
        for future in rest:
            future.result()


def _time_transfers(driver: Driver, count: int) -> float:
    samples = [0.0]
    driver.exchange()
    if driver.active or driver.two_sided:
        samples = []
        for _ in range(count):
            start = time.perf_counter()
            driver.transfer()
            samples.append(time.perf_counter() - start)
    driver.exchange()
    return statistics.median(samples)


def _measure_side(driver: Driver) -> Outcome:
    warm_s = _time_transfers(driver, 2 if driver.work.num_blocks > 1 else 200)
    count = max(_MIN_SAMPLES, int(_MEASURING_S / warm_s)) if driver.active else 0
    count += driver.exchange(count)
    if not driver.is_source:
        driver.erase()
    seconds = _time_transfers(driver, count)
    if not driver.is_source:
        driver.verify()
    driver.exchange()
    peak_bytes = _peak_resident_bytes()
    return Outcome(seconds, peak_bytes - driver.work.nbytes - driver.staging_bytes)


def _peak_resident_bytes() -> int:
    # getrusage would report the parent's peak, which a child inherits.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _run_side(
    setting: Setting, work: Work, active: bool, pipe: Connection, answer: Connection, folder: Path
) -> None:
    # Some libraries log errors even when all is well, so the log is shown only after a failure.
    with (folder / "log").open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    try:
        driver = setting.driver(setting, work, active, pipe, folder)
        answer.send(_measure_side(driver))
    except Exception as error:
        answer.send(BenchError(f"{type(error).__name__}: {error}"))
    os._exit(0)  # Not all of them survive their own clean-up.


def measure(setting: Setting, work: Work) -> Outcome:
    context = multiprocessing.get_context("spawn")
    answers, sides = [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "log").touch()
        for active, pipe in zip((True, False), context.Pipe(), strict=True):
            reading, writing = context.Pipe(duplex=False)
            arguments = (setting, work, active, pipe, writing, Path(folder))
            sides.append(context.Process(target=_run_side, args=arguments))
            sides[-1].start()
            writing.close()
            answers.append(reading)
        try:
            first, second = _collect(answers)
        except BenchError as error:
            log = Path(folder, "log").read_text(errors="replace")[-2000:]
            raise BenchError(f"{setting.driver.__name__} ({setting}): {error}\n{log}") from None
        finally:
            for side in sides:
                side.kill()
                side.join()
    return Outcome(first.seconds, max(first.overhead_bytes, second.overhead_bytes))


def _collect(answers: list[Connection]) -> list[Outcome]:
    outcomes: dict[Connection, Outcome] = {}
    while waiting := [answer for answer in answers if answer not in outcomes]:
        if not (ready := wait(waiting, TIMEOUT_S)):
            raise BenchError(f"no result in {TIMEOUT_S:g} s")
        answer = next(answer for answer in waiting if answer in ready)
        try:
            outcome = answer.recv()
        except EOFError:
            raise BenchError("a process died") from None
        if isinstance(outcome, BenchError):
            raise outcome
        outcomes[answer] = outcome
    return [outcomes[answer] for answer in answers]
