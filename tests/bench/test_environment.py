import json
import os
import platform
import subprocess
import sys

import numpy as np

from raiden_perf.bench.environment import describe_environment
from raiden_perf.devices import open_device


def test_the_record_describes_this_machine_and_its_software():
    record = describe_environment([open_device("numpy")])
    assert json.loads(json.dumps(record)) == record
    assert record["kernel"] == platform.release()
    assert record["cpu"]["usable_cores"] == len(os.sched_getaffinity(0))
    assert record["versions"]["numpy"] == np.__version__
    assert record["devices"]["numpy"]["platform"] == "cpu"
    assert record["network"]["interfaces"]["lo"]["mtu"] > 0


def test_only_variables_that_change_results_are_recorded(monkeypatch):
    monkeypatch.setenv("ENABLE_MULTI_NUMA", "1")
    monkeypatch.setenv("TPU_API_SECRET", "hunter2")
    record = describe_environment()
    assert record["variables"]["ENABLE_MULTI_NUMA"] == "1"
    assert "hunter2" not in json.dumps(record)


def test_the_benchmarks_load_no_framework_and_no_scipy_until_asked():
    script = (
        "import sys; from raiden_perf.benchmarks import attention, dma;"
        "from raiden_perf.bench import environment;"
        "environment.describe_environment();"
        "print(sorted({'jax', 'torch', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
