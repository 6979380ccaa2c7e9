"""An experiment starts hundreds of workers, so their imports are a large share of its time."""

import gc
import os
import sys

# Imports make many objects and no garbage. The supervisor turns the collector on again.
gc.disable()

# NumPy's idle BLAS threads would spin on every core. No other library or program is to see this.
if (name := "OPENBLAS_THREAD_TIMEOUT") not in os.environ:
    os.environ[name] = "4"
    import numpy  # noqa: F401

    del os.environ[name]

from raiden_perf.bench.worker.supervisor import main  # noqa: E402

sys.exit(main(sys.argv[1:]))
