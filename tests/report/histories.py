"""Made-up nights of real suites, stored and judged as the pipeline does it."""

import random
from datetime import UTC, datetime, timedelta

from raiden_perf import analysis
from raiden_perf.analysis import judge_run
from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.model.cases import without_value
from raiden_perf.model.limits import Limits
from raiden_perf.model.results import Result, ResultDocument
from raiden_perf.stats import summarise
from raiden_perf.status import record_outcome
from raiden_perf.store.measurements import Batch, ingest
from raiden_perf.store.runs import plan_slots, start_run

HOSTILE = (
    '</script><img src=x onerror="window.injected=1"> [red]x[/red] *b* <!channel> @everyone '
    "%{y} #?/&amp; \x1b[2J\r\nBcc: eve@example.org"
)
CASES = (
    DmaCase(framework="jax", dtype="fp32", shape=(8, 32, 2, 8, 128), num_layers=4),
    *(H2hCase(block_size=2**18, num_blocks=8, num_layers=4, parallelism=n) for n in (1, 2)),
    H2hCase(block_size=2**12, num_blocks=512, num_layers=4),
    D2dReadCase(framework="jax", shape=(8, 32, 2, 8, 128), num_layers=4),
)


def measure(cases=CASES, *, night=0, wire=1.0, noise=0.005):
    """Copies at 20 and 16 GB/s, 4 GB/s a stream times `wire`, and reads at 90 % of that."""
    generator = random.Random(night)
    return [
        _result(case, slot, _rate(case, slot, wire) * generator.gauss(1, noise), generator)
        for case in cases
        for slot in case.slots()
    ]


def _rate(case, slot, wire):
    if case.paired:
        efficiency = 0.9 if case.benchmark == "d2d_read" else 1.0
        small_blocks = 0.5 if getattr(case, "block_bytes", 2**16) < 2**16 else 1.0
        return 4e9 * wire * case.parallelism * efficiency * small_blocks
    copy = 20e9 if slot.metric == "d2h_bandwidth" else 16e9
    return copy / 2 if slot.engine == "standard" else copy


def _result(case, slot, rate, generator):
    place = {"platform": "cpu", "hardware": "cpu-x86_64", "link": "loopback" * case.paired}
    known = {"parameters": case.parameters, "payload_bytes": case.payload_bytes, **place}
    if slot.engine == "pinned":
        return without_value(
            slot, "unsupported", "no pinned memory without an accelerator", **known
        )
    seconds = case.payload_bytes / rate
    samples = tuple(round(1e9 * seconds * generator.gauss(1, 0.02)) for _ in range(15))
    is_time = slot.metric == "latency"
    busy = {"d2h": 0.18, "wire": 0.9, "h2d": 0.22} if case.benchmark == "d2d_read" else {}
    return Result(
        **slot.model_dump(),
        **known,
        status="ok",
        verified=True,
        value=seconds if is_time else rate,
        unit="s" if is_time else "B/s",
        better="lower" if is_time else "higher",
        samples_ns=samples,
        summary=summarise(samples),
        hop_busy_ns={hop: round(1e9 * seconds * part) for hop, part in busy.items()},
    )


class Nights:
    """Adds one night after another, so that the last of `count` is an hour ago."""

    def __init__(self, store, count):
        self.store, self.count, self.added = store, count, 0
        self._last = datetime.now(UTC) - timedelta(hours=1)

    def add(self, results=None, *, pool="local", build="b1", kernel="6.1", finish=True, **rates):
        results = measure(night=self.added, **rates) if results is None else results
        run_id = f"night-{self.added}"
        self.added += 1
        moment = self._last - timedelta(days=self.count - self.added)
        dated = tuple(each.model_copy(update={"measured_at": moment}) for each in results)
        document = ResultDocument(environment={"host": "rig", "kernel": kernel}, results=dated)
        with self.store.write() as connection:
            start_run(connection, run_id, "nightly", suite="smoke", started_at=moment)
            plan_slots(connection, run_id, pool, dated)
            ingest(connection, Batch(run_id, pool, build=build), document)
        judge_run(self.store, Limits(), run_id, pool)
        if finish:
            self._finish(run_id, moment + timedelta(minutes=5))
        return run_id

    def add_many(self, count, **options):
        return [self.add(**options) for _ in range(count)][-1]

    def _finish(self, run_id, moment):
        with self.store.write() as connection:
            record_outcome(connection, run_id, moment)


def slow_wire(store):
    """Eight steady nights, then four with the wire a fifth slower: one open incident."""
    nights = Nights(store, 12)
    nights.add_many(8)
    nights.add_many(4, wire=0.8, kernel="6.2")
    return nights


def uncleared_build(store):
    """A new build on a night so noisy that neither it nor its four reruns can clear it."""
    nights = Nights(store, 13)
    for night in range(12):
        nights.add(measure(CASES[1:2], noise=0, wire=1 + 0.1 * (night % 3 - 1)))
    run_id = nights.add(measure(CASES[1:2], noise=0, wire=0.9), build="b2")
    [suspect] = found = analysis.suspects(store, run_id, "local")
    new, old = ({suspect.slot: dict(enumerate(rates))} for rates in ([3, 5, 2, 3], [4] * 4))
    analysis.record_confirmations(
        store, Limits(), analysis.diagnose_suspects(found, new, old, Limits())
    )
    return run_id


def failing(results, reason, benchmark="h2h", status="failed"):
    return [
        without_value(each.slot, status, reason) if each.benchmark == benchmark else each
        for each in results
    ]
