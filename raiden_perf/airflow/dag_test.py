"""`python -m raiden_perf.airflow.dag_test DAG_ID PARAMS_FILE DESCRIPTOR`: one DAG run, no daemon.

Airflow takes over the logging and the signals of its process, so it gets one to itself.
Lines of progress go to the descriptor.
"""

import gc
import json
import logging
import os
import runpy
import sys
from pathlib import Path

from raiden_perf.pipeline import progress
from raiden_perf.resources import dags_folder


def main(dag_id: str, params_file: str, descriptor: str) -> None:
    # Airflow makes millions of lasting objects, and collections would take a third of its start.
    gc.set_threshold(200_000)
    from airflow.utils.db import initdb

    initdb()
    dag = runpy.run_path(str(dags_folder() / f"{dag_id}.py"))["dag"]
    # The command reports a run that ends badly, and `dag.test` crashes in this callback if a Param
    # has no default.
    dag.has_on_failure_callback = False
    # A reader that has gone is no reason to spoil the night.
    logging.raiseExceptions = False
    progress.log.addHandler(logging.StreamHandler(os.fdopen(int(descriptor), "w")))
    dag.test(run_conf=json.loads(Path(params_file).read_text()))
    gc.freeze()


if __name__ == "__main__":
    main(*sys.argv[1:])
