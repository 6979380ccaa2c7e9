"""The views that join the tables. docs/sql.md describes them; a column is only ever added."""

from alembic import op

revision = "0005"
down_revision = "0004"

SERIES = """s.name AS series, s.benchmark, s.case_name, s.metric, s.unit, s.better, s.pool,
    s.engine, s.framework, s.role, s.cache_mode, s.platform, s.hardware, s.link"""
IS_NIGHT = "kind IN ('nightly', 'import')"
EXCLUDED = "SELECT run_id FROM triage WHERE action = 'exclude' AND undone_at IS NULL"
NIGHT = f"""{SERIES}, m.measured_at, m.run_id, m.kind AS run_kind, m.build, m.status, m.value,
    v.verdict, v.baseline, v.limit_value, v.change_pct, v.noise_pct, v.detectable_pct,
    v.nights_used, v.provisional, COALESCE(v.reason, m.reason) AS reason"""

#: `m` is a night of the series `s`; `n` is the same night of its sibling `t`.
SIBLINGS = f"""series s
    JOIN series t ON t.pool = s.pool AND t.case_name = s.case_name AND t.benchmark = s.benchmark
        AND t.metric = s.metric AND t.role = s.role AND t.cache_mode = s.cache_mode
        AND t.platform = s.platform
    JOIN measurements m ON m.series_id = s.id AND m.{IS_NIGHT} AND m.status = 'ok'
    JOIN measurements n ON n.series_id = t.id AND n.run_id = m.run_id AND n.kind = m.kind
        AND n.build = m.build AND n.round = m.round AND n.status = 'ok'"""
SPEEDUP = """CASE s.better WHEN 'higher' THEN m.value / NULLIF(n.value, 0)
    ELSE n.value / NULLIF(m.value, 0) END"""

#: The measurements that a run is judged by: not its reruns, and one round of a build check.
OWN_SLOTS = """SELECT COUNT(DISTINCT m.series_id) FROM measurements m
    WHERE m.run_id = r.id AND m.kind = r.kind"""

VIEWS = {
    "v_trend": f"""
        SELECT {NIGHT}
        FROM series s
        JOIN measurements m ON m.series_id = s.id AND m.{IS_NIGHT}
        LEFT JOIN verdicts v ON v.measurement_id = m.id
        WHERE m.run_id NOT IN ({EXCLUDED})
    """,
    "v_latest": f"""
        SELECT {NIGHT}
        FROM series s
        JOIN measurements m ON m.id = (
            SELECT id FROM measurements
            WHERE series_id = s.id AND {IS_NIGHT} AND run_id NOT IN ({EXCLUDED})
            ORDER BY measured_at DESC, id DESC LIMIT 1
        )
        LEFT JOIN verdicts v ON v.measurement_id = m.id
    """,
    "v_runs": f"""
        SELECT r.id AS run_id, r.kind AS run_kind, r.suite, r.source, r.started_at, r.finished_at,
            r.exit_status, r.cause,
            (SELECT COUNT(*) FROM planned_slots WHERE run_id = r.id) AS planned,
            ({OWN_SLOTS} AND m.status = 'ok') AS measured,
            ({OWN_SLOTS} AND m.status = 'unsupported') AS unsupported,
            ({OWN_SLOTS} AND m.status IN ('failed', 'corrupt', 'missing')) + (
                SELECT COUNT(*) FROM planned_slots p
                WHERE p.run_id = r.id AND NOT EXISTS (
                    SELECT 1 FROM series s
                    WHERE s.pool = p.pool AND s.case_name = p.case_name
                        AND s.benchmark = p.benchmark AND s.metric = p.metric
                        AND s.engine = p.engine AND s.framework = p.framework
                        AND s.role = p.role AND s.cache_mode = p.cache_mode
                        AND EXISTS (
                            SELECT 1 FROM measurements m
                            WHERE m.run_id = r.id AND m.series_id = s.id AND m.kind = r.kind
                        )
                )
            ) AS gaps,
            (SELECT COALESCE(SUM(chip_hours), 0.0) FROM leases WHERE run_id = r.id) AS chip_hours,
            (SELECT COUNT(*) FROM leases WHERE run_id = r.id AND state <> 'released') AS open_leases
        FROM runs r
    """,
    "v_comparisons": f"""
        SELECT {SERIES}, c.run_id, r.started_at, c.build, c.against_build,
            c.ratio, c.ratio_low, c.ratio_high, c.rounds, c.outcome
        FROM comparisons c
        JOIN series s ON s.id = c.series_id
        JOIN runs r ON r.id = c.run_id
    """,
    "v_hops": f"""
        SELECT {SERIES}, m.measured_at, m.run_id, m.build, m.value,
            s.payload_bytes / NULLIF(m.value, 0) AS end_to_end_s,
            CAST(m.d2h_busy_ns AS DOUBLE PRECISION) / 1e9 AS d2h_s,
            CAST(m.wire_busy_ns AS DOUBLE PRECISION) / 1e9 AS wire_s,
            CAST(m.h2d_busy_ns AS DOUBLE PRECISION) / 1e9 AS h2d_s,
            CASE WHEN m.wire_busy_ns >= m.d2h_busy_ns AND m.wire_busy_ns >= m.h2d_busy_ns
                    THEN 'wire'
                WHEN m.d2h_busy_ns >= m.h2d_busy_ns THEN 'd2h'
                WHEN m.d2h_busy_ns < m.h2d_busy_ns THEN 'h2d' END AS slowest_hop
        FROM series s
        JOIN measurements m ON m.series_id = s.id AND m.{IS_NIGHT} AND m.status = 'ok'
        WHERE s.benchmark = 'd2d_read' AND s.unit = 'B/s' AND m.run_id NOT IN ({EXCLUDED})
    """,
    "v_frameworks": f"""
        SELECT s.benchmark, s.case_name, s.metric, s.unit, s.better, s.pool, s.engine, s.role,
            s.cache_mode, s.platform, m.measured_at, m.run_id, m.build,
            m.value AS jax_value, n.value AS torch_value, {SPEEDUP} AS jax_speedup
        FROM {SIBLINGS}
        WHERE s.framework = 'jax' AND t.framework = 'torch' AND t.engine = s.engine
            AND m.run_id NOT IN ({EXCLUDED})
    """,
    "v_engine_baselines": f"""
        SELECT {SERIES}, m.measured_at, m.run_id, m.build, m.value,
            t.engine AS baseline_engine, n.value AS baseline_value, {SPEEDUP} AS speedup
        FROM {SIBLINGS}
        WHERE s.engine NOT IN ('pinned', 'standard') AND t.engine IN ('pinned', 'standard')
            AND t.framework = s.framework AND m.run_id NOT IN ({EXCLUDED})
    """,
    "v_changes": f"""
        SELECT {SERIES}, a.first_bad_at AS changed_at, 'regressed' AS change, a.change_pct,
            a.first_bad_build AS build, a.cause, a.hop, a.id AS alert_id
        FROM alerts a JOIN series s ON s.id = a.series_id
        WHERE a.state <> 'withdrawn'
        UNION ALL
        SELECT {SERIES}, a.closed_at, a.state, NULL, (
                SELECT MAX(build) FROM measurements
                WHERE series_id = a.series_id AND measured_at = a.closed_at AND {IS_NIGHT}
            ), a.cause, a.hop, a.id
        FROM alerts a JOIN series s ON s.id = a.series_id
        WHERE a.state IN ('recovered', 'accepted')
        UNION ALL
        SELECT {SERIES}, m.measured_at, v.verdict, v.change_pct, m.build, NULL, NULL, NULL
        FROM verdicts v
        JOIN measurements m ON m.id = v.measurement_id
        JOIN series s ON s.id = m.series_id
        WHERE v.verdict = 'improved'
    """,
}


def upgrade() -> None:
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
