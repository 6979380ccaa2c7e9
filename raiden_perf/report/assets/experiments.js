// Builds that were measured in turns on the same hosts.

const times = (ratio) => (ratio == null ? "–" : `${ratio.toFixed(3)}×`);
const RATIO_COLUMNS = [
  numberColumn("Speed", (row) => row.ratio, times),
  [
    "Interval",
    "number",
    (row) => (row.ratio == null ? "–" : `${times(row.ratio_low)} to ${times(row.ratio_high)}`),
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

const commitsByBuild = new Map(data.commits.map((commit) => [commit.id, commit]));
/** In Airflow's frame, the other site would refuse to be shown. */
const outsideLink = (href, text) =>
  frameElement ? command(href) : h("a", { href, rel: "noreferrer" }, text);

function commitLine(build) {
  const commit = commitsByBuild.get(build);
  if (!commit) return null;
  const short = commit.commit_sha.slice(0, 12);
  return [
    commit.link ? outsideLink(commit.link, short) : short,
    " ",
    joined(commit.subject, commit.author),
  ];
}

function commitRangeLink({ last_good_build: good, first_bad_build: bad }) {
  const href = data.commit_ranges.find(([old, next]) => old === good && next === bad)?.[2];
  return href && outsideLink(href, `${good} → ${bad}`);
}

const foundIn = (finding) =>
  finding.culprit ?? `after ${finding.after_build}, up to ${finding.up_to_build}`;
const allFound = (bisection) => [...new Set(bisection.findings.map(foundIn))].join("; ");

/** It began from one of the incident's alerts, or searched the builds of one. */
const isAbout = (bisection, incident) =>
  bisection.pool === incident.pool &&
  incident.alerts.some(
    (alert) =>
      alert.id === bisection.alert_id ||
      (alert.last_good_build === bisection.good_build &&
        alert.first_bad_build === bisection.bad_build),
  );

function bisectionsCard(bisections) {
  const columns = [
    timeColumn(
      "Started",
      (row) => row.created_at,
      (row) => link(address("experiments", row.id), minute(row.created_at)),
    ),
    ["Pool", "short", (row) => row.pool],
    ["Range", "text", (row) => `${row.good_build} → ${row.bad_build}`],
    numberColumn("Builds", (row) => row.sources),
    stateColumn("Outcome"),
    ["Found", "text", (row) => allFound(row) || "–"],
  ];
  const rows = bisections.map((each) => ({ ...each, state: each.outcome }));
  return rows.length && card("Bisections", null, table(columns, rows, 15));
}

function findingCard(own) {
  const [first] = own;
  const columns = [seriesColumn((row) => seriesById.get(row.series_id)), ...RATIO_COLUMNS];
  return card(
    `${first.up_to_build} against ${first.after_build}`,
    first.culprit ? "the culprit, and the build before it" : "the loss came between these",
    first.reason && h("p", { class: "reason" }, first.reason),
    first.culprit && terms("facts", [["Commit", commitLine(first.culprit)]]),
    table(columns, own, 15),
  );
}

function bisectionPage(id) {
  const bisection = data.bisections.find((each) => each.id === id);
  if (!bisection) return null;
  const { outcome, findings, steps, good_build, bad_build, sources, pool } = bisection;
  const columns = [
    numberColumn("Step", (step) => steps.indexOf(step) + 1),
    ["Purpose", "short", (step) => step.purpose],
    ["Builds", "text", (step) => `${step.new_build} against ${step.old_build}`],
    ...RATIO_COLUMNS,
    stateColumn("Outcome"),
    ["Note", "text", (step) => step.failure],
  ];
  return [
    banner(
      outcome,
      joined(`Bisection: ${look(outcome).word}`, allFound(bisection)),
      note(
        `${counted(sources, "build")} from ${good_build} to ${bad_build}, on ${pool} · `,
        runLink(runsById.get(bisection.run_id)),
      ),
    ),
    groups(findings, (finding) => finding.number).map(findingCard),
    steps.length && card("Steps", "each by the series that lost most", table(columns, steps)),
  ];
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
    bisectionsCard(data.bisections) ||
      card("Bisections", null, note("None so far. ", command("raiden-perf bisect"), " runs one.")),
  ];
}
