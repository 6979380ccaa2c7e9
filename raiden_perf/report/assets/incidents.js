// Incidents: series that got slower together. An incident's alerts come worst first.

function incidentTitle(incident) {
  const [worst] = incident.alerts;
  const amount = `${incident.alerts.length > 1 ? "up to " : ""}${change(worst.change_pct)}`;
  return `Incident ${incident.id}: ${counted(incident.alerts.length, "series")}, ${amount}${incident.pool && ` on ${incident.pool}`}`;
}

function buildsOf({ last_good_build: good, first_bad_build: bad, cause }) {
  if (!good || !bad) return bad || "not recorded";
  if (good !== bad) return `${good} → ${bad}`;
  return `${bad}, ${cause === "build" ? "changed in place" : "unchanged"}`;
}

const ALERT_COLUMNS = [
  ["Series", "text", (alert) => seriesCell(seriesById.get(alert.series_id))],
  ["Last 60 nights", "trend", (alert) => sparkline(seriesById.get(alert.series_id))],
  ["Before", "number", (alert) => quantity(alert.baseline, seriesById.get(alert.series_id).unit)],
  ["After", "number", (alert) => quantity(alert.value, seriesById.get(alert.series_id).unit)],
  ["Change", "number", (alert) => change(alert.change_pct)],
  ["Alert", "short", (alert) => [badge(alert.state), ` #${alert.id}`]],
];

function incidentFacts(incident) {
  const fact = (name, value) =>
    value && h("span", {}, h("span", { class: "faint" }, `${name} `), h("b", {}, value), "\u2003");
  return box(
    "row",
    fact("Since", minute(incident.first_bad_at)),
    fact("Hop", incident.hop),
    fact("Cause", causeOf(incident)),
    fact("Build", buildsOf(incident.alerts[0])),
  );
}

function incidentFinding(incident) {
  return finding(
    incident.state,
    incident.state === "open" ? "regressed" : null,
    link(address("incidents", incident.id), incidentTitle(incident)),
    incidentFacts(incident),
    table(ALERT_COLUMNS, incident.alerts, 3),
  );
}

function incidentsPage(query) {
  const columns = [
    [
      "Incident",
      "text",
      (incident) => link(address("incidents", incident.id), incidentTitle(incident)),
    ],
    ["State", "short", (incident) => badge(incident.state)],
    ["First bad night", "short", (incident) => day(incident.first_bad_at)],
    ["Closed", "short", (incident) => (incident.closed_at ? day(incident.closed_at) : "–")],
    ["Hop", "short", (incident) => incident.hop ?? "–"],
    ["Cause", "text", (incident) => withChanges(incident.cause, incident.software_changes)],
    ["Build", "text", (incident) => buildsOf(incident.alerts[0])],
  ];
  const textOf = (incident) =>
    incident.alerts
      .map((alert) => `${seriesById.get(alert.series_id).name} ${buildsOf(alert)}`)
      .join(" ");
  const incidents = data.incidents.toSorted(
    (a, b) => byUrgency(a, b) || b.first_bad_at - a.first_bad_at,
  );
  return [
    h("h1", {}, "Incidents"),
    incidents.length
      ? filtered(
          incidents,
          query,
          { state: "State", pool: "Pool", hop: "Hop", cause: "Cause" },
          textOf,
          (rows) => card(null, null, table(columns, rows)),
        )
      : note("No series has regressed so far."),
  ];
}

function triageTable(actions) {
  return table(
    [
      ["When", "short", (action) => minute(action.created_at)],
      [
        "Action",
        "short",
        (action) =>
          joined(
            action.action,
            action.alert_id && `#${action.alert_id}`,
            action.action === "mute" && `until ${minute(action.until)}`,
            action.undone_at && "undone",
          ),
      ],
      ["By", "short", (action) => action.author],
      ["Reason", "text", (action) => action.reason],
    ],
    actions,
  );
}

/** What differs in the machines and software between two runs, where both are at hand. */
async function environmentChanges(series, runs) {
  const sides = await Promise.all(
    runs.map(async (run) => {
      const details = run && (await detailsOf(run));
      const result = details?.results.find(
        (each) => each.series_id === series.id && each.kind === run.kind,
      );
      return (
        result?.environment_id && new Map(flattened(details.environments[result.environment_id]))
      );
    }),
  );
  if (!sides.every(Boolean)) return null;
  const [before, after] = sides;
  const keys = [...new Set([...before.keys(), ...after.keys()])].filter(
    (key) => before.get(key) !== after.get(key),
  );
  const columns = [
    ["What", "text", (key) => key],
    ["Last good night", "text", (key) => before.get(key) ?? "–"],
    ["First bad night", "text", (key) => after.get(key) ?? "–"],
  ];
  return card(
    "What changed in the environment",
    null,
    keys.length ? table(columns, keys) : note("Nothing that was recorded."),
  );
}

async function incidentPage(id) {
  const incident = data.incidents.find((each) => String(each.id) === id);
  if (!incident) return null;
  const [worst] = incident.alerts;
  const series = seriesById.get(worst.series_id);
  const [good, bad] = [worst.last_good_run, worst.first_bad_run].map((run) => runsById.get(run));
  const actions = data.triage.filter((action) =>
    incident.alerts.some((alert) => alert.id === action.alert_id),
  );
  // Series that moved together say much the same, so the worst that has an answer speaks for all.
  const evidence = ["cause_reason", "hop_reason"].flatMap((key) => {
    const alert = incident.alerts.find((each) => each[key]);
    return alert ? [[titleOf(seriesById.get(alert.series_id)), alert[key]]] : [];
  });
  const moved = incident.alerts.find((each) => each.moved_counters.length)?.moved_counters;
  if (moved) evidence.push(["Counters that moved", moved.map((each) => each.text).join("; ")]);
  return [
    banner(
      incident.state,
      incidentTitle(incident),
      incidentFacts(incident),
      note(
        incident.closed_at
          ? `Closed ${minute(incident.closed_at)}.`
          : `${incident.state === "muted" ? "Muted; open" : "Open"} since ${minute(incident.opened_at)}.`,
      ),
    ),
    card(
      "Evidence",
      null,
      evidence.map(([name, sentence]) => h("p", {}, h("b", {}, `${name}: `), sentence)),
      terms("facts", [
        ["Last good night", good && runLink(good)],
        ["First bad night", bad && runLink(bad)],
        ["Reproduce, accept or mute", command(`raiden-perf alerts show ${worst.id}`)],
      ]),
    ),
    await trendCard(
      series,
      [titleOf(series), " ", h("small", {}, variantOf(series)), " ", marks(series)],
      worst.first_bad_at,
    ),
    card("Series", null, table(ALERT_COLUMNS, incident.alerts, 20)),
    await environmentChanges(series, [good, bad]),
    actions.length && card("Triage", null, triageTable(actions)),
  ];
}
