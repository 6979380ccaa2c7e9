// Incidents: series that got slower together. An incident's alerts come most urgent first.

const isOpen = (alert) => ["open", "muted"].includes(alert.state);
const seriesOf = (alert) => seriesById.get(alert.series_id);
const countSeries = (own) => new Set(own.map((alert) => alert.series_id)).size;
/** A closed incident says how: accepted, retired, recovered or withdrawn, as `v_incidents` does. */
const stateOf = (incident) => incident.alerts[0].state;

/** Those that an incident is told by: the open ones, or else all that were not withdrawn. */
function standingAlerts({ alerts: own }) {
  const choices = [own.filter(isOpen), own.filter((alert) => alert.state !== "withdrawn"), own];
  return choices.find((each) => each.length).toSorted((a, b) => alertLoss(b) - alertLoss(a));
}

const acceptedAt = new Map(
  data.triage
    .filter((each) => each.action === "accept" && !each.undone_at)
    .map((each) => [each.alert_id, each.created_at]),
);
/** An accepted alert was closed by a decision, not by the night that it was about. */
const closedAt = (alert) =>
  (alert.state === "accepted" && acceptedAt.get(alert.id)) || alert.closed_at;
const endedAt = (incident) =>
  incident.closed_at && Math.max(...standingAlerts(incident).map(closedAt));

const alertLoss = (alert) => lossPct(seriesOf(alert), alert.baseline, alert.value);
const worstAlert = (incident) => standingAlerts(incident)[0];

function incidentTitle(incident) {
  const count = countSeries(standingAlerts(incident));
  const amount = `${count > 1 ? "up to " : ""}${change(worstAlert(incident).change_pct)}`;
  return `Incident ${incident.id}: ${counted(count, "series")}, ${amount}${incident.pool && ` on ${incident.pool}`}`;
}

function buildsOf({ last_good_build: good, first_bad_build: bad, cause }) {
  if (!good || !bad) return bad || "not recorded";
  if (good !== bad) return `${good} → ${bad}`;
  return `${bad}, ${cause === "build" ? "changed in place" : "unchanged"}`;
}

/** Those of most of its series. Series that began on different nights may differ. */
function incidentBuilds(incident) {
  const own = standingAlerts(incident);
  const pairs = groups(own, (alert) => [alert.last_good_build, alert.first_bad_build]);
  const most = pairs.reduce((a, b) => (b.length > a.length ? b : a));
  return (
    buildsOf(most[0]) + (pairs.length > 1 ? `, for ${most.length} of ${own.length} series` : "")
  );
}

const levelColumn = (name, valueOf) => quantityColumn(name, valueOf, (alert) => alert.unit);
const FIRST_BAD_COLUMN = timeColumn("First bad night", (alert) => alert.first_bad_at);
const ALERT_COLUMNS = [
  seriesColumn(seriesOf),
  trendColumn(seriesOf),
  FIRST_BAD_COLUMN,
  ["Build", "", (alert) => h("small", { class: "name" }, buildsOf(alert))],
  levelColumn("Before", (alert) => alert.baseline),
  levelColumn("After", (alert) => alert.value),
  levelColumn("Now", (alert) => seriesOf(alert).value),
  CHANGE_COLUMN,
  stateColumn("Alert", (alert) => [badge(alert.state), ` #${alert.id}`]),
];

const IN_BRIEF = ["Series", "Last 60 nights", "Before", "After", "Change", "Alert"];

/** A commit or a range of them, which leads to the repository's page if it has one. */
const linked = ({ text, link: href }) => (href ? h("a", { href, rel: "noreferrer" }, text) : text);

function incidentFacts(incident) {
  const { range, narrowed, culprits } = incident.blame;
  const fact = (name, value) =>
    value && h("span", {}, h("span", { class: "faint" }, `${name} `), h("b", {}, value), "\u2003");
  return box(
    "row",
    fact("Since", minute(incident.first_bad_at)),
    fact("Hop", incident.hop),
    fact("Cause", causeOf(incident)),
    fact("Build", incidentBuilds(incident)),
    range && fact("Commits", linked(range)),
    narrowed.map((each) => fact("Narrowed to", linked(each))),
    culprits.map((each) => fact("Culprit", linked(each))),
  );
}

function incidentFinding(incident) {
  return finding(
    incident.state,
    incident.state === "open" ? "regressed" : null,
    link(address("incidents", incident.id), incidentTitle(incident)),
    incidentFacts(incident),
    table(
      ALERT_COLUMNS.filter(([name]) => IN_BRIEF.includes(name)),
      standingAlerts(incident),
      3,
    ),
  );
}

function incidentsPage(query) {
  const columns = [
    [
      "Incident",
      "text",
      (incident) => link(address("incidents", incident.id), incidentTitle(incident)),
    ],
    stateColumn(),
    FIRST_BAD_COLUMN,
    timeColumn("Closed", endedAt),
    LOSS_COLUMN,
    ["Hop", "short", (incident) => incident.hop ?? "–"],
    ["Cause", "text", (incident) => withChanges(incident.cause, incident.software_changes)],
    ["Build", "text", incidentBuilds],
  ];
  const textOf = (incident) =>
    incident.alerts.map((alert) => `${searchText(seriesOf(alert))} ${buildsOf(alert)}`).join(" ");
  const incidents = data.incidents
    .map((each) => ({ ...each, state: stateOf(each), loss_pct: alertLoss(worstAlert(each)) }))
    .sort((a, b) => isOpen(b) - isOpen(a) || b.first_bad_at - a.first_bad_at);
  return [
    box(
      "row",
      h("h1", {}, "Incidents"),
      h("a", { class: "end", href: "#/decisions" }, "All decisions"),
    ),
    incidents.length
      ? filtered(
          incidents,
          query,
          { state: "State", pool: "Pool", hop: "Hop", cause: "Cause" },
          textOf,
          (rows) => card(null, null, table(columns, rows)),
          { timeOf: (incident) => incident.first_bad_at },
        )
      : note("No series has regressed so far."),
  ];
}

/** What differs in the machines and software between two runs, where both are at hand. */
async function environmentChanges(series, runs) {
  const sides = await Promise.all(
    runs.map(async (run) => {
      const environment = (await resultOf(series, run))?.environment;
      return environment && new Map(flattened(environment));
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

function incidentProgress(incident) {
  const state = look(stateOf(incident)).word;
  const when = incident.closed_at
    ? `${state[0].toUpperCase()}${state.slice(1)} ${minute(endedAt(incident))}.`
    : `${state === "muted" ? "Muted; open" : "Open"} since ${minute(incident.opened_at)}.`;
  const tally = groups(incident.alerts, (alert) => alert.state).map(
    (own) => `${own.length} ${look(own[0].state).word}`,
  );
  return note(when, tally.length > 1 && ` Its alerts: ${tally.join(", ")}.`);
}

async function incidentPage(id) {
  const incident = data.incidents.find((each) => String(each.id) === id);
  if (!incident) return null;
  const worst = worstAlert(incident);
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
      stateOf(incident),
      incidentTitle(incident),
      incidentFacts(incident),
      incidentProgress(incident),
    ),
    card(
      "Evidence",
      null,
      evidence.map(([name, sentence]) => h("p", {}, h("b", {}, `${name}: `), sentence)),
      terms("facts", [
        ["Largest loss", seriesLine(series)],
        ["Last good night", good && runLink(good)],
        ["First bad night", bad && runLink(bad)],
        [
          "Both nights",
          good &&
            bad &&
            link(compareAddress(`night:${good.id}`, `night:${bad.id}`), "Side by side"),
        ],
        ["Its commit", commitLine(worst.first_bad_build)],
        ["Commits between", commitRangeLink(worst)],
        ["How to reproduce it", command(`raiden-perf alerts show ${worst.id}`)],
      ]),
    ),
    bisectionsCard(data.bisections.filter((each) => isAbout(each, incident))),
    await trendCard(
      series,
      [titleOf(series), " ", h("small", {}, variantOf(series)), " ", marks(series)],
      worst.first_bad_at,
    ),
    await triageCard(incident.closed_at ? null : { number: incident.id, incident: true }, actions),
    card(
      "Series",
      incident.alerts.length > 1 &&
        link(chartAddress(incident.alerts.slice(0, SYMBOLS.length).map(seriesOf)), "On one chart"),
      table(ALERT_COLUMNS, [...new Set([...standingAlerts(incident), ...incident.alerts])], 20),
    ),
    await environmentChanges(series, [good, bad]),
  ];
}
