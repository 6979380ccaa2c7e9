"""Whether a run, a pool or the whole deployment is fine. Nothing else decides that.

The exit statuses, the DAGs' states, `check`, the terminal, the dashboard, the SQL views and the
messages all show a `Status` from here.
"""

from raiden_perf.status.concerns import WHOLE, Concern, State, Status
from raiden_perf.status.deployment import deployment_status, record_deployment_status
from raiden_perf.status.runs import record_outcome, run_status

__all__ = [
    "WHOLE",
    "Concern",
    "State",
    "Status",
    "deployment_status",
    "record_deployment_status",
    "record_outcome",
    "run_status",
]
