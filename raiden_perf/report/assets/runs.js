// The list of runs, and one run with its results, samples and environment.

const tally = (run) =>
  Object.entries(run.counts)
    .map(([state, count]) => ({ state, count }))
    .sort(byUrgency)
    .map(({ state, count }) => badge(state, `${count.toLocaleString("en")} ${look(state).word}`));

const tookColumn = (startOf, endOf) => [
  "Took",
  "number",
  (row) => (endOf(row) ? duration(endOf(row) - startOf(row)) : "–"),
  (row) => ({ "Took (s)": endOf(row) ? endOf(row) - startOf(row) : null }),
];

const RUN_COLUMNS = [
  timeColumn(
    "Started",
    (run) => run.started_at,
    (run) => runLink(run, minute(run.started_at)),
  ),
  stateColumn("Outcome"),
  [
    "Run",
    "text",
    (run) => [
      joined(run.kind.replace("_", " "), run.suite, run.source, run.pools.join(", ")),
      h("br"),
      h("small", {}, run.builds.join(", ")),
    ],
    (run) => ({
      Kind: run.kind,
      Run: run.id,
      Pools: run.pools.join(" "),
      Builds: run.builds.join(" "),
    }),
  ],
  [
    "Results",
    "",
    (run) => box("row", tally(run)),
    (run) => ({ Results: Object.values(run.counts).reduce((a, b) => a + b, 0), ...run.counts }),
  ],
  tookColumn(
    (run) => run.started_at,
    (run) => run.kind !== "import" && run.finished_at,
  ),
  numberColumn(
    "Chip-hours",
    (run) => run.chip_hours || null,
    (hours) => hours.toFixed(2),
  ),
];

function runsPage(query) {
  const textOf = (run) =>
    [run.id, day(run.started_at), run.source, run.cause, ...run.builds, ...run.pools].join(" ");
  return [
    h("h1", {}, "Runs"),
    filtered(
      data.runs.toReversed(),
      query,
      { state: "Outcome", kind: "Kind", suite: "Suite" },
      textOf,
      (rows) => card(counted(rows.length, "run"), null, table(RUN_COLUMNS, rows)),
      { timeOf: (run) => run.started_at },
    ),
  ];
}

/** A button that opens a result's samples in a row beneath its own. */
function samplesButton(result) {
  let opened = null;
  const toggle = ({ target }) => {
    const row = target.closest("tr");
    opened?.remove();
    opened = opened
      ? null
      : h("tr", {}, h("td", { colspan: row.cells.length }, box("stack", samplesView(result))));
    if (opened) row.after(opened);
    target.setAttribute("aria-pressed", Boolean(opened));
  };
  return (
    result.samples_ns.length &&
    h("button", { type: "button", onclick: toggle }, counted(result.samples_ns.length, "sample"))
  );
}

function resultsCard(details, query) {
  const rows = details.results
    .map((result) => ({ ...seriesById.get(result.series_id), ...result }))
    .sort(bySeriesUrgency);
  const pass = (row) =>
    !hasNights(row) &&
    joined(
      row.kind === "confirm" && "rerun",
      row.kind === "profile" && "profiled",
      `round ${(row.experiment_round ?? row.round) + 1}`,
      row.arm,
      row.build,
    );
  const columns = [
    seriesColumn(),
    quantityColumn("Value", (row) => row.value),
    CHANGE_COLUMN,
    stateColumn(),
    ["Note", "text", (row) => h("small", {}, joined(pass(row), row.reason, ...row.warnings))],
    ["Raw", "control", samplesButton],
  ];
  return (
    rows.length &&
    card(
      "Results",
      null,
      filtered(rows, query, SERIES_FILTERS, searchText, (shown) => table(columns, shown, 15)),
    )
  );
}

/** The logs of attempts that went wrong. The first is open, at its end, where the cause is. */
function logsCard(run, logs) {
  const view = (log, i) => {
    const text = h("pre", { tabindex: 0 }, log.text);
    const ontoggle = () => text.scrollTo(0, text.scrollHeight);
    const title = joined(log.pool, log.attempt, log.member, log.file);
    return h(
      "details",
      { open: i ? null : "", ontoggle },
      h("summary", {}, title),
      log.omitted_bytes && note(`The first ${size(log.omitted_bytes)} are left out.`),
      text,
    );
  };
  return (
    logs.length &&
    card("Workers' logs", command(`raiden-perf logs ${quoted(run.id)}`), logs.map(view))
  );
}

/** How a run ended is history, while its results are judged afresh after a decision. */
function laterDecisions(run) {
  const isLater = (row) =>
    ["accept", "exclude"].includes(row.action) &&
    (row.undone_at ?? row.created_at) >= run.finished_at;
  return (
    ["regressed", "suspect", "muted"].includes(run.state) &&
    data.triage.some(isLater) &&
    note(
      "That is how it ended. Its results are as they are judged now, after later ",
      link("#/decisions", "decisions"),
      ".",
    )
  );
}

function againstNightBefore(run) {
  const sharesPool = (other) => String(other.pools) === String(run.pools);
  const before = data.runs.findLast(
    (other) => other.kind === run.kind && other.started_at < run.started_at && sharesPool(other),
  );
  return (
    hasNights(run) &&
    before &&
    note(link(compareAddress(`night:${before.id}`, `night:${run.id}`), "Beside the night before"))
  );
}

/** One document for each side and framework; the load makes each of them differ a little. */
function environmentCards(details) {
  const steady = ([, environment]) => JSON.stringify({ ...environment, load: null });
  return [...Map.groupBy(Object.entries(details.environments), steady).values()].map((group, i) => {
    const users = details.results
      .filter((result) => group.some(([id]) => id === result.environment_id))
      .map((result) => seriesById.get(result.series_id));
    const distinct = (field) =>
      [...new Set(users.map((series) => series[field]))].filter(Boolean).join(", ");
    const title = `Environment: ${joined(distinct("pool"), distinct("role"), distinct("framework")) || i + 1}`;
    return h(
      "details",
      { class: "card" },
      h("summary", {}, h("b", {}, title)),
      terms("facts", flattened(group[0][1])),
    );
  });
}

async function runPage(id, query) {
  const run = runsById.get(id);
  if (!run) return null;
  const details = await detailsOf(run);
  const actions = data.triage.filter((action) => action.run_id === id);
  return [
    banner(
      run.state,
      `${minute(run.started_at)}: ${look(run.state).word}`,
      note(
        joined(
          run.id,
          run.kind.replace("_", " "),
          run.source,
          run.suite && `suite ${run.suite}`,
          run.pools.join(", "),
          run.builds.length && `build ${run.builds.join(", ")}`,
          run.exit_status != null && `exit status ${run.exit_status}`,
        ),
      ),
      run.cause && h("p", { class: "reason" }, run.cause),
      box("row", tally(run)),
      laterDecisions(run),
      againstNightBefore(run),
    ),
    await triageCard(null, actions),
    bisectionsCard(data.bisections.filter((each) => each.run_id === id)),
    details
      ? [
          logsCard(run, details.logs),
          comparisonCards(details.comparisons),
          resultsCard(details, query),
          details.attempts.length &&
            card(
              "Attempts",
              null,
              table(
                [
                  timeColumn(
                    "Started",
                    (attempt) => attempt.created_at,
                    (attempt) => minute(attempt.created_at),
                  ),
                  ["Pool", "short", (attempt) => attempt.pool],
                  ["Purpose", "short", (attempt) => attempt.purpose],
                  tookColumn(
                    (attempt) => attempt.created_at,
                    (attempt) => attempt.ended_at,
                  ),
                  ["Outcome", "text", (attempt) => joined(attempt.state, attempt.cause)],
                ],
                details.attempts,
                10,
              ),
            ),
          environmentCards(details),
        ]
      : card(
          "Results",
          null,
          h(
            "p",
            {},
            "To stay small, this file has the samples of recent runs only. For this run's: ",
            command(`raiden-perf report --run ${quoted(run.id)}`),
          ),
        ),
  ];
}
