"""Speed and memory, as ratios within one run. Each is `python -m benchmarks.NAME`."""
