"""A pool's nights of made-up values, stored and judged as the pipeline does it."""

import sqlalchemy as sa

from raiden_perf import analysis
from raiden_perf.model.limits import Limits
from tests.support.telemetry import result, store_night

STEADY = (100, 101, 99, 100.5, 99.5) * 4


class Pool:
    def __init__(self, store, limits=None):
        self.store, self.limits = store, limits or Limits()
        self.nights = 0

    def night(self, results, **options):
        """Store and judge the next night, and return its run's id."""
        run_id = store_night(self.store, self.nights, results, **options)
        self.nights += 1
        analysis.judge_run(self.store, self.limits, run_id, "local")
        return run_id

    def measure(self, *values, **options):
        """A night of one series for each value; the last run's id."""
        return [self.night([result(value=value)], **options) for value in values][-1]

    def rows(self, query):
        with self.store.read() as connection:
            return [tuple(row) for row in connection.execute(sa.text(query))]

    def verdicts(self):
        order = "JOIN measurements m ON m.id = measurement_id ORDER BY measured_at"
        return [verdict for (verdict,) in self.rows(f"SELECT verdict FROM verdicts {order}")]

    def alerts(self, columns="state"):
        return self.rows(f"SELECT {columns} FROM v_alerts ORDER BY alert_id")
