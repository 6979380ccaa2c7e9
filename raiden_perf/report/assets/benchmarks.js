// One benchmark's last figures: a row for each case, and a column for each metric.

const CASE_PARTS = ["case_name", "engine", "framework", "role", "cache_mode", "pool"];
/** A benchmark that names its own figures may have hundreds, and then gets a row for each. */
const MOST_METRIC_COLUMNS = 7;

const isListed = (series) =>
  series.current || (series.kind === "import" && series.state !== "retired");
const isWorrying = (series) => ["bad", "warn", "broken"].includes(look(series.state).tone);

function benchmarksPage() {
  const rows = groups(data.series.filter(isListed), (series) => series.benchmark);
  const distinct = (own, field) => [...new Set(own.map((series) => series[field]))];
  const states = (own) =>
    groups(own.toSorted(byUrgency), (series) => series.state).map(({ 0: { state }, length }) =>
      badge(state, `${length.toLocaleString("en")} ${look(state).word}`),
    );
  const columns = [
    ["Benchmark", "text", ([{ benchmark }]) => link(address("benchmarks", benchmark), benchmark)],
    numberColumn("Cases", (own) => distinct(own, "case_name").length),
    ["Metrics", "text", (own) => distinct(own, "metric").slice(0, MOST_METRIC_COLUMNS).join(", ")],
    ["Engines", "text", (own) => joined(...distinct(own, "engine"))],
    ["Series", "", (own) => box("row", states(own)), (own) => own.length],
  ];
  return [
    h("h1", {}, "Benchmarks"),
    rows.length ? card(null, null, table(columns, rows)) : note("Last night measured nothing."),
  ];
}

function metricColumn(metric) {
  const of = (own) => own.find((series) => series.metric === metric);
  const name = metricOf({ metric });
  const cell = (series) => {
    const text =
      series.value == null ? look(series.state).word : quantity(series.value, series.unit);
    return link(
      address("series", series.name),
      isWorrying(series) ? badge(series.state, text) : text,
    );
  };
  return [
    name,
    "number",
    (own) => (of(own) ? cell(of(own)) : "–"),
    (own) => ({ [name]: of(own)?.value, [`${name}, unit`]: of(own)?.unit }),
  ];
}

function casesTable(shown) {
  const metrics = [...new Set(shown.map((series) => series.metric))];
  if (metrics.length > MOST_METRIC_COLUMNS) return table(SERIES_COLUMNS, shown, 20);
  const partsOf = (series) => [...CASE_PARTS, "hardware", "link"].map((part) => series[part]);
  const caseColumn = [
    "Case",
    "text",
    ([series]) => [
      series.case_name,
      " ",
      marks(series),
      h("br"),
      h("small", {}, variantOf({ ...series, metric: "" })),
    ],
    ([series]) => Object.fromEntries(CASE_PARTS.map((part) => [part, series[part]])),
  ];
  return table([caseColumn, ...metrics.map(metricColumn)], groups(shown, partsOf), 20);
}

function benchmarkPage(name, query) {
  const own = data.series.filter((series) => series.benchmark === name && isListed(series));
  if (!own.length) return null;
  const { state, benchmark, ...fields } = SERIES_FILTERS;
  const render = (shown) => {
    const grid = box("columns");
    const charts = scalingCharts(shown.filter((series) => series.value));
    return [
      card("Last figures", "a figure leads to its series", casesTable(shown)),
      charts.length && [grid, paged(charts, grid, (each) => scalingCard(...each), 4)],
    ];
  };
  return [h("h1", {}, name), filtered(own, query, fields, searchText, render)];
}
