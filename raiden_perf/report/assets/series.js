// The list of series, and one series' page.

const SERIES_FILTERS = {
  state: "State",
  pool: "Pool",
  benchmark: "Benchmark",
  metric: "Metric",
  engine: "Engine",
  framework: "Framework",
};
const WINDOWS = [30, 90, 365];
const NIGHTS_BEFORE_A_STEP = 10;

const byChange = (a, b) => Math.abs(b.change_pct ?? 0) - Math.abs(a.change_pct ?? 0);
const bySeriesUrgency = (a, b) =>
  byUrgency(a, b) || (["regressed", "suspect", "improved"].includes(a.state) ? byChange(a, b) : 0);
const OTHER_NAMES = new Map([["torch", "pytorch"]]);
const searchText = (series) =>
  [series.name, ...series.marks, OTHER_NAMES.get(series.framework)].join(" ");

function seriesListPage(query) {
  const ticked = new Set();
  const toChart = h("a");
  let listed = [];
  function offerChart() {
    const chosen = ticked.size || listed.length > SYMBOLS.length ? [...ticked] : listed;
    toChart.textContent = chosen.length
      ? `Show ${counted(chosen.length, "series")} on one chart`
      : "Tick series to show them on one chart";
    if (chosen.length) toChart.href = chartAddress(chosen);
    else toChart.removeAttribute("href");
    toChart.className = chosen.length ? "" : "faint";
  }
  const tick = (series) =>
    h("input", {
      type: "checkbox",
      "aria-label": `Chart ${series.name}`,
      checked: ticked.has(series) ? "" : null,
      onchange: () => {
        if (!ticked.delete(series)) ticked.add(series);
        offerChart();
      },
    });
  const render = (rows) => {
    listed = rows;
    offerChart();
    const columns = [...SERIES_COLUMNS, ["Chart", "control", tick]];
    return card(counted(rows.length, "series"), toChart, table(columns, rows));
  };
  return [
    h("h1", {}, "Series"),
    filtered(data.series.toSorted(bySeriesUrgency), query, SERIES_FILTERS, searchText, render),
  ];
}

/** Changes the address, and has each chart of the page follow it. */
function changeWindow(changes) {
  remember(changes);
  for (const each of document.querySelectorAll(".windowed"))
    each.dispatchEvent(new Event("redraw"));
}

/** Buttons that choose how many nights `draw` gets. It starts with enough to reach `since`. */
function windowed(nights, since, draw) {
  const needed = Math.max(
    90,
    nights.filter((night) => night.at >= since).length + NIGHTS_BEFORE_A_STEP,
  );
  const counts = [...WINDOWS.filter((count) => count < nights.length), nights.length];
  const holder = h("div", { class: "windowed", onredraw: show });
  const buttons = counts.map((count) => {
    const isAll = count === nights.length;
    const onclick = () => changeWindow({ nights: isAll ? "all" : String(count), zoom: null });
    const text = isAll ? `All ${count.toLocaleString("en")}` : `${count} nights`;
    return h("button", { type: "button", onclick }, text);
  });
  function show() {
    const asked = currentQuery().get("nights");
    // A zoomed link may be opened long after, when its nights are no longer among the last.
    const zoomedFrom = startOfDay(zoomInAddress().range?.[0].slice(0, 10));
    const least = Math.max(
      asked === "all" ? Infinity : Number(asked) || needed,
      nights.filter((night) => night.at >= zoomedFrom).length,
    );
    const count = counts.find((each) => each >= least) ?? nights.length;
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", counts[i] === count));
    for (const old of holder.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
    holder.replaceChildren(draw(nights.slice(-count)));
  }
  show();
  return [counts.length > 1 && h("span", { class: "row" }, buttons), holder];
}

async function trendCard(series, title, since) {
  const nights = await trendOf(series);
  if (!nights.some((night) => night.value != null))
    return card(title, null, note("No night has given this series a value."));
  return card(title, ...windowed(nights, since, (shown) => trendChart(series, shown)));
}

function samplesView(result) {
  const time = (ns) => ns != null && quantity(ns / 1e9, "s");
  const summary = result.summary ?? {};
  return [
    result.warnings.map((warning) => h("p", {}, badge("stale", "warning"), " ", warning)),
    result.samples_ns.length ? samplesChart(result) : note("No raw samples were stored."),
    terms("facts", [
      ["Median", time(summary.median_ns)],
      ["95% interval of the median", summary.median_interval_ns?.map(time).join(" to ")],
      [
        "Mean ± standard deviation",
        summary.mean_ns && `${time(summary.mean_ns)} ± ${time(summary.stddev_ns)}`,
      ],
      // Fewer samples give a percentile no interval: see samples_for in stats/intervals.py.
      ["p90", summary.count >= 36 && time(summary.p90_ns)],
      ["p99", summary.count >= 368 && time(summary.p99_ns)],
      ["Payload", result.payload_bytes && size(result.payload_bytes)],
      ["Verified bit for bit", result.verified ? "yes" : "no"],
    ]),
    Object.keys(result.details).length &&
      h("details", {}, h("summary", {}, "How it ran"), terms("facts", flattened(result.details))),
    countersList(result),
  ];
}

async function latestSamplesCard(series, run) {
  const result = await resultOf(series, run);
  return (
    result?.samples_ns.length &&
    card("Latest samples", runLink(run, minute(run.started_at)), samplesView(result))
  );
}

const alertTriageCard = (alert, decisions) =>
  triageCard(
    isOpen(alert) ? { number: alert.id, incident: false } : null,
    decisions.filter((each) => each.alert_id === alert.id),
    `Triage of alert #${alert.id}`,
  );

async function seriesPage(name) {
  const series = seriesByName.get(name);
  if (!series) return null;
  const nights = await trendOf(series);
  const own = alerts
    .filter((alert) => alert.series_id === series.id)
    .sort((a, b) => b.first_bad_at - a.first_bad_at);
  const since = own.find((alert) => !alert.closed_at)?.first_bad_at;
  const read = data.reads.find((each) => each.series_id === series.id);
  const actions = data.triage.filter((action) => own.some((alert) => alert.id === action.alert_id));
  const siblings = data.series.filter(
    (other) =>
      other !== series &&
      ["benchmark", "case_name", "metric", "role", "pool"].every(
        (field) => other[field] === series[field],
      ),
  );
  const value = (number) => number != null && quantity(number, series.unit);
  const percent = (number) => number != null && percentage(number);
  return [
    box(
      "stack tight",
      box("row", h("h1", {}, titleOf(series)), badge(series.state), marks(series)),
      note(variantOf(series)),
    ),
    card(
      null,
      null,
      terms("figures", [
        [
          nights.length ? `Latest, ${day(nights.at(-1).at)}` : "Latest",
          quantity(series.value, series.unit),
        ],
        [
          "On the wire",
          series.value &&
            series.role === "pair" &&
            series.unit === "B/s" &&
            quantity((8 * series.value) / 1e9, "Gbps"),
        ],
        ["Baseline", value(series.baseline)],
        ["Change", series.change_pct != null && change(series.change_pct)],
        ["Noise between nights", percent(series.noise_pct)],
        ["Smallest detectable drop", percent(series.detectable_pct)],
        ["Floor", value(series.floor)],
        ["Share of its ceiling", read?.share && share(read.share)],
      ]),
      series.subject_name && note(`Measured ${series.subject_name} ${series.subject_version}`),
      series.reason && h("p", { class: "reason" }, series.reason),
      series.rerun_reason && h("p", {}, series.rerun_reason),
    ),
    await trendCard(series, "Trend", since),
    own.length &&
      card(
        "Alerts",
        null,
        table(
          [
            stateColumn("Alert", (alert) => [
              badge(alert.state),
              ` #${alert.id} in `,
              link(address("incidents", alert.incident_id), `incident ${alert.incident_id}`),
            ]),
            FIRST_BAD_COLUMN,
            timeColumn("Closed", closedAt),
            CHANGE_COLUMN,
            ["Hop", "short", (alert) => alert.hop ?? "–"],
            ["Cause", "text", (alert) => withChanges(alert.cause, alert.software_changes)],
            ["Build", "text", buildsOf],
          ],
          own,
          5,
        ),
      ),
    await Promise.all(own.map((alert) => alertTriageCard(alert, actions))),
    await countersCard(series, nights),
    read && nights.length && (await hopTrendsCard(read, nights, since)),
    box(
      "columns",
      await latestSamplesCard(series, nights.at(-1)?.run),
      box(
        "stack",
        card(
          "Nights",
          null,
          table(
            [
              timeColumn(
                "Measured",
                (night) => night.at,
                (night) => runLink(night.run, minute(night.at)),
              ),
              quantityColumn(
                "Value",
                (night) => night.value,
                () => series.unit,
              ),
              stateColumn(),
              ["Build", "", (night) => h("code", {}, night.build)],
            ],
            nights.toReversed(),
            7,
          ),
        ),
        card(
          "What is measured",
          null,
          terms("facts", [
            ["Series", command(series.name)],
            ["Hardware", series.hardware],
            ["Link", series.link],
            ...flattened(series.parameters),
          ]),
        ),
      ),
    ),
    siblings.length &&
      card(
        "The same case on other engines and frameworks",
        link(chartAddress([series, ...siblings]), "On one chart"),
        table(SERIES_COLUMNS, siblings, 12),
      ),
  ];
}
