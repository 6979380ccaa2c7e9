// Builds that were measured in turns on the same hosts.

const times = (ratio) => (ratio == null ? "–" : `${ratio.toFixed(3)}×`);
const RATIO_COLUMNS = [
  numberColumn("Speed", (row) => row.ratio, times),
  [
    "Interval",
    "number",
    (row) => `${times(row.ratio_low)} to ${times(row.ratio_high)}`,
    (row) => ({ "Speed, low": row.ratio_low, "Speed, high": row.ratio_high }),
  ],
  numberColumn("Rounds", (row) => row.rounds),
];

/** A build check's table for each pair of builds. */
function comparisonCards(comparisons) {
  const rows = comparisons
    .map((row) => ({ ...row, state: row.outcome, unit: seriesById.get(row.series_id).unit }))
    .sort((a, b) => byUrgency(a, b) || a.ratio - b.ratio);
  return groups(rows, (row) => [row.build, row.against_build]).map((own) =>
    card(
      `${own[0].build} against ${own[0].against_build}`,
      "speed of the new build over the old",
      table(
        [
          seriesColumn((row) => seriesById.get(row.series_id)),
          quantityColumn("Old", (row) => row.against_value),
          quantityColumn("New", (row) => row.value),
          ...RATIO_COLUMNS,
          stateColumn("Outcome", (row) => [badge(row.state), row.hop && ` in ${row.hop}`]),
        ],
        own,
        15,
      ),
    ),
  );
}

function experimentsPage() {
  const checks = data.runs.filter((run) => run.kind === "build_check").toReversed();
  return [
    box(
      "stack tight",
      h("h1", {}, "Experiments"),
      note("Builds that took turns on the same hosts, so that a difference is the build's."),
    ),
    card(
      "Build checks",
      null,
      checks.length
        ? table(RUN_COLUMNS, checks, 15)
        : note("None so far. ", command("raiden-perf compare"), " runs one."),
    ),
  ];
}
