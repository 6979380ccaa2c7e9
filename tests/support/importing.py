"""Reading a file as `import` does, without a database."""

import json

from raiden_perf.importers.reading import read_records
from raiden_perf.importers.source import Options, Source


def write(path, content):
    """Bytes as they are, text as UTF-8, and anything else as indented JSON."""
    if not isinstance(content, bytes | str):
        content = json.dumps(content, indent=2)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def records(path, **options):
    return list(read_records(Source(path, Options(**options))))


def figures(path, **options):
    """Each case and metric's last value, or its status if it has none."""
    return {
        (each.series.key.case_name, each.series.key.metric): (
            each.status if each.value is None else each.value
        )
        for each in records(path, **options)
    }


def telemetry_line(**fields):
    """A line of TPU Sync's telemetry: 512 MiB, out in 50 ms and back in 100."""
    line = {
        "test_name": "kv_cache_manager_perf_test",
        "locality": "default",
        "dtype": "bf16",
        "num_layers": 64,
        "shape": [16, 128, 8, 2, 128],
        "d2h_latency_mean_ms": 55.0,
        "d2h_latency_median_ms": 50.0,
        "h2d_latency_mean_ms": 105.0,
        "h2d_latency_median_ms": 100.0,
        "timestamp": 1700000000.5,
    }
    return json.dumps(line | fields) + "\n"
