"""Keeping a host's CPUs out of their sleep states while a job runs.

A sleeping CPU wakes after a time that depends on the machine's neighbours, and every hand-over
between threads then waits for it. The agent does this, so that it holds for old builds as for new.
"""

from __future__ import annotations

import os
import struct

#: The kernel keeps to the wake-up time written here, in microseconds, while the file is open.
WAKE_LIMIT_DEVICE = "/dev/cpu_dma_latency"
#: As in `model.jobs`, which the agent cannot import.
AWAKE_VARIABLE = "RAIDEN_PERF_CPUS_AWAKE"


def keep_cpus_awake() -> dict[str, str]:
    """Until this process ends, if the host allows it. Gives the variables that tell a worker."""
    try:
        os.write(os.open(WAKE_LIMIT_DEVICE, os.O_WRONLY), struct.pack("i", 0))
    except OSError as error:
        print(f"idle CPUs may sleep: {WAKE_LIMIT_DEVICE}: {error.strerror}", flush=True)
        return {}
    return {AWAKE_VARIABLE: "1"}
