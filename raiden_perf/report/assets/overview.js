// The first screen: is last night fine, and if not, what to look at.

const STRIP_NIGHTS = 42;

function finding(state, label, title, ...children) {
  return box(
    `finding stack tight ${look(state).tone}`,
    box("row", badge(state, label), h("h3", {}, title)),
    children,
  );
}

/** A few names, and the rest a click away. */
function names(items, render) {
  const list = box("stack tight");
  return [list, paged(items, list, (item) => h("p", {}, render(item)), 3)];
}

function seriesLine(series) {
  return [
    link(address("series", series.name), titleOf(series)),
    " ",
    h("small", {}, variantOf(series)),
    " ",
    marks(series),
  ];
}

const namedSeries = (name) => (seriesByName.has(name) ? seriesLine(seriesByName.get(name)) : name);

function problemFindings(night) {
  const run = runsById.get(night.run_id);
  const problems = night.problems.map((problem) =>
    finding(
      problem.status === "unsupported" ? "failed" : problem.status,
      problem.label,
      `${counted(problem.count, "result")} on ${problem.pool}`,
      h("p", { class: "reason" }, problem.reason),
      names(problem.cases, (name) => h("code", {}, name)),
    ),
  );
  const leases = night.open_leases.map((pool) =>
    finding(
      "failed",
      "still leased",
      `The hosts of ${pool} were not released`,
      h("p", {}, "Release them with ", command("raiden-perf watchdog")),
    ),
  );
  const cause =
    run.state === "failed" &&
    run.cause &&
    !problems.length &&
    !leases.length &&
    finding("failed", "failed", runLink(run), h("p", { class: "reason" }, run.cause));
  const logs =
    run.state === "failed" &&
    run.has_logs &&
    h("p", {}, runLink(run, "The logs of the workers that failed"));
  return present([cause, leases, problems, logs]);
}

function seriesChanges(night) {
  return present([
    night.vanished.length &&
      finding(
        "vanished",
        null,
        `${counted(night.vanished.length, "series")} of the night before went unmeasured`,
        names(night.vanished, namedSeries),
      ),
    night.started.length &&
      finding(
        "started",
        null,
        `${counted(night.started.length, "series")} that the night before did not have`,
        names(night.started, namedSeries),
      ),
  ]);
}

/** Judged when the page is read, so that an old file never says that all is well. */
const isStale = (pool) => pool.fresh_at == null || Date.now() / 1000 > pool.stale_at;

function staleFinding(pool) {
  if (pool.fresh_at == null) return finding("stale", null, `No data from ${pool.name} yet`);
  return finding(
    "stale",
    null,
    `No fresh data from ${pool.name} for ${duration(Date.now() / 1000 - pool.fresh_at)}`,
    note(
      `Its last value is from ${minute(pool.fresh_at)}. This page was written ${minute(data.written_at)}.`,
    ),
  );
}

/** The status was decided when the page was written. All that the page adds is that it lapses. */
function headline() {
  const { state, headline, passes, expires_at } = data.status;
  if (!passes || expires_at == null || Date.now() / 1000 < expires_at) return [state, headline];
  const stale = data.pools.filter(isStale).map((pool) => pool.name);
  return [
    "stale",
    stale.length ? `No fresh data from ${stale.join(", ")}` : "This page is out of date",
  ];
}

/** Those that no other finding shows. */
function concernFindings(...states) {
  return data.status.concerns
    .filter((concern) => states.includes(concern.state))
    .filter((concern) => concern.state !== "failed" || concern.headline)
    .map((concern) =>
      finding(
        concern.state,
        null,
        concern.pool || "All pools",
        h("p", { class: "reason" }, concern.message),
        runsById.has(concern.run_id) && note(runLink(runsById.get(concern.run_id))),
        concern.series.length && names(concern.series, namedSeries),
      ),
    );
}

function stateCounts(series) {
  return [...Map.groupBy(series.toSorted(byUrgency), (each) => each.state)].map(([state, group]) =>
    link(
      `#/series?state=${state}`,
      badge(state, `${group.length.toLocaleString("en")} ${look(state).word}`),
    ),
  );
}

function poolsCard() {
  const strip = (pool) =>
    box(
      "strip",
      data.runs
        .filter((run) => run.kind === "nightly" && run.pools.includes(pool.name))
        .slice(-STRIP_NIGHTS)
        .map((run) => {
          const { glyph, word, tone } = look(run.pool_states[run.pools.indexOf(pool.name)]);
          const label = `${minute(run.started_at)}: ${word}`;
          return h(
            "a",
            { class: tone, href: address("runs", run.id), title: label, "aria-label": label },
            glyph,
          );
        }),
    );
  const name = (pool) => {
    const own = data.series.filter((series) => series.current && series.pool === pool.name);
    return [
      link(`#/series?pool=${encodeURIComponent(pool.name)}`, pool.name),
      " ",
      marks({ marks: [...new Set(own.flatMap((series) => series.marks))].sort() }),
    ];
  };
  return card(
    "Recent nights",
    "newest on the right",
    box(
      "pools",
      data.pools.map((pool) => [h("div", {}, name(pool)), strip(pool)]),
    ),
  );
}

/** What is put down to software first, then the largest. */
function byWeight(a, b) {
  const isSure = (incident) => ["build", "dependency"].includes(incident.cause);
  const size = (incident) => Math.abs(incident.alerts[0].change_pct ?? 0);
  return isSure(b) - isSure(a) || size(b) - size(a);
}

function overviewPage() {
  if (!data.runs.length) {
    return banner(
      "no_baseline",
      "Nothing is stored yet",
      h(
        "p",
        {},
        "Measure with ",
        command("raiden-perf nightly"),
        " or bring a history with ",
        command("raiden-perf import FILE"),
      ),
    );
  }
  const current = data.series.filter((series) => series.current);
  const news = new Set(data.status.concerns.flatMap((concern) => concern.new_incident_ids));
  const open = data.incidents.filter((incident) => incident.state === "open").sort(byWeight);
  const fresh = open.filter((incident) => news.has(incident.id));
  const suspects = current.filter((series) => series.state === "suspect").sort(byChange);
  const uncleared = current.filter((series) => series.uncleared).sort(byChange);
  const findings = present([
    data.nights.map(problemFindings),
    concernFindings("failed", "series_changed"),
    fresh.map(incidentFinding),
    concernFindings("absent"),
    data.pools.filter(isStale).map(staleFinding),
    data.runs
      .filter((run) => run.kind === "nightly" && run.state === "unfinished")
      .map((run) =>
        finding(
          "unfinished",
          null,
          runLink(
            run,
            `The night that started ${minute(run.started_at)} had not ended when this page was written`,
          ),
        ),
      ),
    suspects.length &&
      finding(
        "suspect",
        null,
        `${counted(suspects.length, "series")} worse than usual, not confirmed`,
        table(SERIES_COLUMNS, suspects, 3),
      ),
    uncleared.length &&
      finding(
        "suspect",
        "not cleared",
        `The reruns could not clear the new build in ${counted(uncleared.length, "series")}`,
        table(SERIES_COLUMNS, uncleared, 3),
      ),
    open.filter((incident) => !news.has(incident.id)).map(incidentFinding),
    concernFindings("retried", "noisy"),
    data.incidents.filter((incident) => incident.state === "muted").map(incidentFinding),
    data.nights.map(seriesChanges),
    data.undelivered.map(([destination, title, error]) =>
      finding(
        "stale",
        "not sent",
        `A message to ${destination} is waiting`,
        h("p", {}, title),
        note(error),
      ),
    ),
  ]);
  const [state, title] = headline();
  const list = box("stack");
  const more = paged(findings, list, (each) => each, 8);
  const runLines = data.nights
    .map((night) => runsById.get(night.run_id))
    .map((run) =>
      note(
        runLink(run, minute(run.started_at)),
        " · ",
        joined(
          run.pools.join(", "),
          run.suite && `suite ${run.suite}`,
          run.builds.length && `build ${run.builds.join(", ")}`,
        ),
      ),
    );
  const advice = {
    no_baseline: `A series is judged once it has ${data.min_nights} earlier nights. Until then, nothing says that it is as fast as it was.`,
    unjudged: ["Judge them with ", command("raiden-perf check")],
  }[state];
  const reads = currentReads();
  return [
    banner(
      state,
      title,
      runLines,
      advice && h("p", {}, advice),
      open.length &&
        h("p", {}, `Incidents: ${fresh.length} new, ${open.length - fresh.length} already known.`),
      box("row", stateCounts(current)),
      data.sensitivity && note(data.sensitivity),
    ),
    findings.length && card("What to look at", null, list, more),
    data.pools.length && poolsCard(),
    reads.length
      ? card(
          "End to end, beside its hops",
          link("#/hops", "All reads"),
          readsTable(reads.slice(0, 6)),
        )
      : current.length &&
        !findings.length &&
        card(
          "Series",
          link("#/series", "All series"),
          table(SERIES_COLUMNS, current.toSorted(bySeriesUrgency), 10),
        ),
  ];
}
