"""The JSONL of TPU Sync's DMA scripts, with the samples, intervals and baselines that it lacks."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.errors import UsageError
from raiden_perf.model.results import Result

_LARGE_SHAPE = (8, 128, 1024, 128)


def append_to_log(path: Path, text: str) -> None:
    """With no text, this only checks that the log can be written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as log:
            log.write(text)
    except OSError as error:
        raise UsageError(f"cannot append to {path}: {error.strerror}") from None


def telemetry_line(case: DmaCase, results: Sequence[Result], locality: str) -> str:
    """Empty if the engine has no figure, since the log's readers expect one on every line."""
    own = [result for result in results if result.engine == case.engine]
    if any(result.status != "ok" for result in own):
        return ""
    prefix = "torch_" if case.framework == "torch" else ""
    suffix = "_large_shape" if case.shape == _LARGE_SHAPE else ""
    record = {
        "test_name": f"{prefix}kv_cache_manager_perf_test{suffix}",
        "locality": locality,
        "dtype": case.dtype,
        "num_layers": case.num_layers,
        "shape": case.shape,
        **_latencies(own),
        "timestamp": own[0].measured_at.timestamp(),
        "case_name": case.name,
        "engine": case.engine,
        "framework": case.framework,
        "cache_mode": case.cache_mode,
        "platform": own[0].platform,
        "hardware": own[0].hardware,
        "payload_bytes": case.payload_bytes,
        "baselines": {
            engine: _latencies([result for result in results if result.engine == engine])
            for engine in case.engines[1:]
        },
    }
    return json.dumps(record) + "\n"


def _latencies(results: Sequence[Result]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for result in results:
        if (summary := result.summary) is None:
            return {"status": result.status, "reason": result.reason}
        direction = result.metric.removesuffix("_bandwidth")
        times_ns = {
            "mean": summary.mean_ns,
            "median": summary.median_ns,
            "stddev": summary.stddev_ns,
        }
        intervals_ns = {"mean": summary.mean_interval_ns, "median": summary.median_interval_ns}
        for name, time_ns in times_ns.items():
            fields[f"{direction}_latency_{name}_ms"] = time_ns / 1e6
        for name, ends_ns in intervals_ns.items():
            fields[f"{direction}_latency_{name}_ci95_ms"] = ends_ns and [ns / 1e6 for ns in ends_ns]
        fields[f"{direction}_samples_ns"] = result.samples_ns
    return fields
