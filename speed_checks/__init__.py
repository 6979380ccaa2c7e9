"""Speed and memory, as ratios within one run. Each is `python -m speed_checks.NAME`."""
