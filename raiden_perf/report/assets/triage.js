// Accepting, muting and undoing. Airflow's page does them; the file gives their commands.

const MUTE_SPANS = { "1d": "1 day", "7d": "7 days", "2w": "2 weeks", "4w": "4 weeks" };

let viewer;
/** The served page is the same for all its readers, so it asks who this one is. */
async function currentViewer() {
  if (!data.served) return null;
  viewer ??= fetch("viewer").then((response) => (response.ok ? response.json() : null));
  return viewer;
}

async function decide(request) {
  const response = await fetch("decide", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(request),
  });
  if (!response.ok) throw new Error(await response.text());
}

/** One decision's rows: that on an incident has one for each of its alerts. */
function decisionGroups(decisions) {
  const incidentOf = (row) => alertsById.get(row.alert_id)?.incident_id ?? row.id;
  const found = [];
  for (const row of decisions) {
    const last = found.at(-1);
    const isSame =
      last &&
      incidentOf(last) === incidentOf(row) &&
      Math.abs(last.created_at - row.created_at) < 60 &&
      ["action", "author", "reason", "undone_by", "undo_reason"].every((k) => last[k] === row[k]);
    if (isSame && !last.alert_ids.includes(row.alert_id)) {
      last.ids.unshift(row.id);
      last.alert_ids.unshift(row.alert_id);
    } else found.push({ ...row, ids: [row.id], alert_ids: [row.alert_id] });
  }
  return found;
}

function decisionSubject({ alert_ids: ids, run_id }) {
  if (run_id) return runsById.has(run_id) ? runLink(runsById.get(run_id)) : run_id;
  const alert = alertsById.get(ids[0]);
  if (!alert) return ids[0] ? `alert #${ids[0]}` : "a deleted alert";
  return [
    ids.length > 1 ? `${counted(ids.length, "alert")} of ` : `alert #${ids[0]} of `,
    link(address("incidents", alert.incident_id), `incident ${alert.incident_id}`),
  ];
}

function triageTable(decisions) {
  const what = (row) => [
    `${row.action.replace("_", " ")} `,
    decisionSubject(row),
    row.action === "mute" && `, until ${minute(row.until)}`,
  ];
  const undone = (row) =>
    row.undone_at ? `${minute(row.undone_at)} by ${row.undone_by}: ${row.undo_reason}` : "–";
  return table(
    [
      timeColumn(
        "When",
        (row) => row.created_at,
        (row) => minute(row.created_at),
      ),
      ["Decision", "text", what],
      ["By", "short", (row) => row.author],
      ["Reason", "text", (row) => row.reason],
      ["Undone", "text", undone],
    ],
    decisionGroups(decisions),
  );
}

/** What can be decided now: each choice's name, its request, and the words of its command. */
function choicesFor(subject, decisions, span) {
  const target = subject ? [subject.number, ...(subject.incident ? ["--incident"] : [])] : [];
  const standing = decisionGroups(decisions).filter(
    (row) => !row.undone_at && !(row.action === "mute" && row.until < Date.now() / 1000),
  );
  return present([
    subject && [
      { name: "Accept", request: { action: "accept", ...subject }, words: ["accept", ...target] },
      {
        name: "Mute",
        request: { action: "mute", span, ...subject },
        words: ["mute", ...target, "--for", span],
      },
    ],
    standing.map((row) => ({
      name: `Undo ${row.author}'s ${row.action.replace("_", " ")}`,
      request: { action: "undo", decisions: row.ids },
      words: ["undo", ...row.ids],
    })),
  ]);
}

/** `subject` is an open incident or alert, as `{number, incident}`; or null. */
async function triageCard(subject, decisions, title = "Triage") {
  if (!subject && !decisions.length) return null;
  const user = await currentViewer();
  const reason = h("input", { name: "reason", maxlength: 2000, placeholder: "Why, for the log" });
  const spans = Object.entries(MUTE_SPANS).map(([value, name]) =>
    h("option", { value, selected: value === "7d" ? "" : null }, name),
  );
  const span = h("select", { name: "span" }, spans);
  const choices = () => choicesFor(subject, decisions, span.value);
  const answer = h("p", { role: "alert", class: "reason" });
  const commands = h("div");

  async function send(place) {
    if (!reason.value.trim()) {
      answer.textContent = "Give a reason first.";
      return reason.focus();
    }
    form.inert = true;
    answer.textContent = "Judging the series again…";
    try {
      await decide({ ...choices()[place].request, reason: reason.value });
      location.reload();
    } catch (error) {
      answer.textContent = error.message;
      form.inert = false;
    }
  }

  function showCommands() {
    const line = (words) =>
      ["raiden-perf", "alerts", ...words, "--reason", reason.value].map(String).map(quoted);
    const pairs = choices().map(({ name, words }) => [name, command(line(words).join(" "))]);
    commands.replaceChildren(terms("facts", pairs));
  }
  showCommands();
  const form = h(
    "form",
    { onsubmit: (event) => event.preventDefault(), oninput: showCommands },
    h("label", {}, "Reason", reason),
    subject && h("label", {}, "Mute for", span),
    user?.may_decide &&
      choices().map(({ name }, i) => h("button", { type: "button", onclick: () => send(i) }, name)),
  );
  const aside =
    user &&
    (user.may_decide ? `as ${user.name}` : "deciding here needs the right to edit raiden_nightly");
  return card(
    title,
    aside,
    subject &&
      note("Accept takes the present level as normal. Mute leaves it open, but fails no night."),
    choices().length && [form, user?.may_decide ? answer : commands],
    decisions.length && triageTable(decisions),
  );
}

function decisionsPage(query) {
  const textOf = (row) => [row.reason, row.run_id, row.undone_by, row.undo_reason].join(" ");
  const render = (rows) => card(null, null, triageTable(rows));
  return [
    h("h1", {}, "Decisions"),
    data.triage.length
      ? filtered(data.triage, query, { action: "Action", author: "By" }, textOf, render, {
          timeOf: (row) => row.created_at,
        })
      : note("Nothing has been accepted, muted or excluded."),
  ];
}
