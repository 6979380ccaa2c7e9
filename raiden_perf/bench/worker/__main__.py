import sys

from raiden_perf.bench.worker.supervisor import main

sys.exit(main(sys.argv[1:]))
