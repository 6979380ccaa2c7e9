"""Workers on Python 3.12, from what `make python312-env` sets up."""

import os
from pathlib import Path

from tests.support.needs import missing
from tests.support.probe import wheel_build

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ENVIRONMENT = _CACHE / "raiden-perf" / "workers-3.12"


def pool_settings(folder):
    """For hosts with JAX on Python 3.12, and an index of what TPU Sync and the engine need."""
    if not (ENVIRONMENT / "installed").exists():
        missing("the environment of `make python312-env`")
    index = folder / "index"
    index.mkdir()
    # It drives a TPU, so an empty package stands in for it.
    wheel_build(index, "0.0.44", "libtpu", {"libtpu_stand_in.py": ""})
    env = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": f"{ENVIRONMENT / 'wheels'} {index}",
        "JAX_PLATFORMS": "cpu",
        "TPU_SKIP_MDS_QUERY": "1",
        "XLA_FLAGS": "--xla_force_host_platform_device_count=8",
    }
    return {"python": str(ENVIRONMENT / "bin/python"), "install_worker": True, "env": env}
