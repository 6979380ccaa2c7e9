// The list of runs, and one run with its results, samples and environment.

const tally = (run) =>
  Object.entries(run.counts)
    .map(([state, count]) => ({ state, count }))
    .sort(byUrgency)
    .map(({ state, count }) => badge(state, `${count.toLocaleString("en")} ${look(state).word}`));

function runsPage(query) {
  const columns = [
    ["Started", "short", (run) => runLink(run, minute(run.started_at))],
    ["Outcome", "short", (run) => badge(run.state)],
    [
      "Run",
      "text",
      (run) => [
        joined(run.kind.replace("_", " "), run.suite, run.source, run.pools.join(", ")),
        h("br"),
        h("small", {}, run.builds.join(", ")),
      ],
    ],
    ["Results", "", (run) => box("row", tally(run))],
    [
      "Took",
      "number",
      (run) =>
        run.finished_at && run.kind !== "import" ? duration(run.finished_at - run.started_at) : "–",
    ],
    ["Chip-hours", "number", (run) => (run.chip_hours ? run.chip_hours.toFixed(2) : "–")],
  ];
  const textOf = (run) =>
    [run.id, day(run.started_at), run.source, run.cause, ...run.builds, ...run.pools].join(" ");
  return [
    h("h1", {}, "Runs"),
    filtered(
      data.runs.toReversed(),
      query,
      { state: "Outcome", kind: "Kind", suite: "Suite" },
      textOf,
      (rows) => card(counted(rows.length, "run"), null, table(columns, rows)),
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
    ["confirm", "build_check"].includes(row.kind) &&
    joined(
      row.kind === "confirm" && "rerun",
      `round ${(row.experiment_round ?? row.round) + 1}`,
      row.arm,
      row.build,
    );
  const columns = [
    ["Series", "text", seriesCell],
    ["Value", "number", (row) => quantity(row.value, row.unit)],
    ["Change", "number", (row) => change(row.change_pct)],
    ["State", "short", (row) => badge(row.state)],
    ["Note", "text", (row) => h("small", {}, joined(pass(row), row.reason, ...row.warnings))],
    ["Raw", "number", samplesButton],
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

function comparisonsCard(comparisons) {
  const ratio = (value) => (value == null ? "–" : `${value.toFixed(3)}×`);
  const rows = comparisons.map((row) => ({ ...row, state: row.outcome })).sort(byUrgency);
  return (
    rows.length &&
    card(
      `${rows[0].build} against ${rows[0].against_build}`,
      "speed of the new build over the old",
      table(
        [
          ["Series", "text", (row) => seriesCell(seriesById.get(row.series_id))],
          ["Speed", "number", (row) => ratio(row.ratio)],
          ["Interval", "number", (row) => `${ratio(row.ratio_low)} to ${ratio(row.ratio_high)}`],
          ["Rounds", "number", (row) => String(row.rounds)],
          ["Outcome", "short", (row) => badge(row.state)],
        ],
        rows,
        15,
      ),
    )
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
    ),
    actions.length && card("Triage", null, triageTable(actions)),
    details
      ? [
          comparisonsCard(details.comparisons),
          resultsCard(details, query),
          details.attempts.length &&
            card(
              "Attempts",
              null,
              table(
                [
                  ["Started", "short", (attempt) => minute(attempt.created_at)],
                  ["Pool", "short", (attempt) => attempt.pool],
                  ["Purpose", "short", (attempt) => attempt.purpose],
                  [
                    "Took",
                    "number",
                    (attempt) =>
                      attempt.ended_at ? duration(attempt.ended_at - attempt.created_at) : "–",
                  ],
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
