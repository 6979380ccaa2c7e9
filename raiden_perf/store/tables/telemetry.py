"""Runs, series and measurements. In a text column, "" is "does not apply"."""

import sqlalchemy as sa

from raiden_perf.model.hops import HOPS
from raiden_perf.model.series import Slot
from raiden_perf.store.tables.base import Id, Json, SafeText, UtcDateTime, metadata

#: Build checks and reruns never enter a baseline.
BASELINE_KINDS = ("nightly", "import")
SLOT_FIELDS = tuple(Slot.model_fields)


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, SafeText, nullable=False, default="") for name in names]


runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", SafeText, primary_key=True),
    sa.Column("kind", SafeText, nullable=False),
    # `source` is the file of an import.
    *_texts("suite", "source"),
    sa.Column("started_at", UtcDateTime, nullable=False, index=True),
    sa.Column("finished_at", UtcDateTime),
    sa.Column("exit_status", sa.Integer),
    *_texts("cause"),
)

series = sa.Table(
    "series",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("name", SafeText, nullable=False, unique=True),
    *_texts(*SLOT_FIELDS, "pool", "hardware", "link"),
    sa.Column("method_version", sa.Integer, nullable=False, default=1),
    *_texts("platform", "unit", "better"),
    sa.Column("parameters", Json, nullable=False, default={}),
    sa.Column("payload_bytes", sa.BigInteger, nullable=False, default=0),
    # The worst acceptable value, from an imported gating baseline.
    sa.Column("floor", sa.Double),
    # The time of its newest night when it was retired. A later night ends the retirement.
    sa.Column("retired_through", UtcDateTime),
    sa.Index("ix_series_pool_case_name", "pool", "case_name"),
)

#: The names that series had before a rename, which files that are imported again still use.
former_names = sa.Table(
    "former_names",
    metadata,
    sa.Column("name", SafeText, primary_key=True),
    sa.Column("series_id", Id, sa.ForeignKey("series.id"), nullable=False),
)

#: Each time that a file brought new values. A row is never deleted, so no number is used twice.
imports = sa.Table(
    "imports",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("file", SafeText, nullable=False),
    sa.Column("imported_at", UtcDateTime, nullable=False),
)

planned_slots = sa.Table(
    "planned_slots",
    metadata,
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), primary_key=True),
    *(sa.Column(name, SafeText, primary_key=True) for name in ("pool", *SLOT_FIELDS)),
)

environments = sa.Table(
    "environments",
    metadata,
    # A digest of the content.
    sa.Column("id", SafeText, primary_key=True),
    sa.Column("content", Json, nullable=False),
)

#: What was really loaded. Most nights have that of the night before.
software = sa.Table(
    "software",
    metadata,
    # A digest of the rest.
    sa.Column("id", SafeText, primary_key=True),
    *(sa.Column(f"subject_{name}", SafeText) for name in ("name", "version", "origin", "digest")),
    sa.Column("dependencies", Json, nullable=False),
)


measurements = sa.Table(
    "measurements",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("series_id", Id, sa.ForeignKey("series.id"), nullable=False),
    sa.Column("kind", SafeText, nullable=False),
    *_texts("build"),
    sa.Column("round", sa.Integer, nullable=False, default=0),
    sa.Column("measured_at", UtcDateTime, nullable=False),
    sa.Column("status", SafeText, nullable=False),
    *_texts("reason"),
    sa.Column("value", sa.Double),
    sa.Column("verified", sa.Boolean, nullable=False, default=False),
    sa.Column("environment_id", SafeText, sa.ForeignKey("environments.id")),
    *(sa.Column(f"{hop}_busy_ns", sa.BigInteger) for hop in HOPS),
    # Lets the judge find what is new, a late import included, without reading the history.
    sa.Column("judged", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("software_id", SafeText, sa.ForeignKey("software.id")),
    sa.Column("uses_build", sa.Boolean),
    sa.Column("experiment_id", SafeText),
    sa.Column("arm", SafeText),
    sa.Column("experiment_round", sa.Integer),
    sa.Column("import_id", Id, sa.ForeignKey("imports.id")),
    # The loss, as a logarithm, that the other series of its night had in common.
    sa.Column("peer_shift", sa.Double),
    # The detector's rules when it was first judged. NULL for release 0.1.0's.
    sa.Column("rules_version", sa.Integer),
    sa.UniqueConstraint("run_id", "series_id", "kind", "build", "round"),
    sa.CheckConstraint("(status = 'ok') = (value IS NOT NULL)", name="ck_measurements_value"),
    sa.Index("ix_measurements_series_id_measured_at", "series_id", "measured_at"),
)

#: SQLite uses a partial index only for a query that has its very condition.
UNJUDGED = ~measurements.c.judged
sa.Index(
    "ix_measurements_unjudged",
    measurements.c.series_id,
    sqlite_where=UNJUDGED,
    postgresql_where=UNJUDGED,
)

#: Kept apart so that reading a history does not read its samples. A row with none has no entry.
measurement_details = sa.Table(
    "measurement_details",
    metadata,
    sa.Column(
        "measurement_id",
        Id,
        sa.ForeignKey("measurements.id"),
        primary_key=True,
        autoincrement=False,
    ),
    sa.Column("payload_bytes", sa.BigInteger, nullable=False),
    sa.Column("samples_ns", Json, nullable=False),
    sa.Column("summary", Json),
    sa.Column("parameters", Json, nullable=False),
    sa.Column("details", Json, nullable=False),
    sa.Column("warnings", Json, nullable=False),
    sa.Column("counters", Json),
    sa.Column("call_profiles", Json),
)
