// How last night's bandwidth changes with streams and with block size.

const AXES = [
  { title: "Streams on each link", key: "parallelism", follows: [], tick: String },
  { title: "Block size", key: "block_bytes", follows: ["block_size", "num_blocks", "shape", "model", "tokens"], tick: size },
];
// These repeat block_bytes, or do not change one engine's figure.
const UNLABELLED = ["block_size", "shape", "baselines"];

const SETTINGS = {
  parallelism: (count) => counted(count, "stream"),
  block_bytes: (bytes) => `${size(bytes)} blocks`,
  num_blocks: (count) => counted(count, "block"),
  num_layers: (count) => counted(count, "layer"),
};
function setting(key, value) {
  if (typeof value === "boolean") return value ? key : "";
  return Object.hasOwn(SETTINGS, key) ? SETTINGS[key](value) : typeof value === "string" ? value : `${key} ${value}`;
}

/** Everything that is held fixed along one line, in words. */
function fixedAlong(axis, series) {
  const varied = [axis.key, ...axis.follows, ...UNLABELLED];
  const parameters = Object.entries(series.parameters).filter(([key]) => !varied.includes(key));
  return [series.engine, series.cache_mode, ...parameters.map(([key, value]) => setting(key, value))].filter(Boolean);
}

function scalingCard(axis, lines) {
  const x = (series) => series.parameters[axis.key];
  const all = lines.flat();
  const [first] = all;
  const fixed = lines.map(([series]) => fixedAlong(axis, series));
  const shared = fixed[0].filter((word) => fixed.every((words) => words.includes(word)));
  const { divisor, label } = scaleOf(Math.max(...all.map((series) => series.value)), "B/s");
  const ticks = [...new Set(all.map(x))];
  const traces = lines.map((line, i) => {
    const points = line.toSorted((a, b) => x(a) - x(b));
    return {
      ...lineStyle(i), name: literal(fixed[i].filter((word) => !shared.includes(word)).join(", ")),
      x: points.map(x), y: points.map((series) => series.value / divisor),
      hovertext: points.map((series) => hover(quantity(series.value, "B/s"), titleOf(series), variantOf(series))),
      customdata: points.map((series) => address("series", series.name)),
    };
  });
  const title = `${first.benchmark} ${metricOf(first)} by ${axis.title.toLowerCase()}`;
  return card([title, " ", marks(first)], null,
    h("small", {}, joined(first.pool, first.framework, first.role !== "pair" && first.role, shared.join(", "))),
    chart(title, traces, {
      showlegend: lines.length > 1,
      xaxis: { title: axis.title, type: "log", tickvals: ticks, ticktext: ticks.map(axis.tick) },
      yaxis: { title: `Bandwidth (${label})`, rangemode: "tozero" },
    }));
}

/** Each chart's axis and lines. A line needs two points, and a chart has a marker for each line. */
function scalingCharts(measured) {
  const groups = (items, keyOf) => [...Map.groupBy(items, (item) => JSON.stringify(keyOf(item))).values()];
  return AXES.flatMap((axis) => {
    const onAxis = measured.filter((series) => series.parameters[axis.key] > 0);
    return groups(onAxis, (series) => [series.pool, series.benchmark, series.metric, series.framework, series.role]).flatMap((group) => {
      const lines = groups(group, (series) => fixedAlong(axis, series))
        .filter((line) => new Set(line.map((series) => series.parameters[axis.key])).size > 1);
      return groups(lines.entries(), ([i]) => Math.floor(i / SYMBOLS.length)).map((part) => [axis, part.map(([, line]) => line)]);
    });
  });
}

function scalingPage(query) {
  const measured = data.series.filter((series) => series.current && series.unit === "B/s" && series.value)
    .sort((a, b) => (b.role === "pair") - (a.role === "pair"));
  const none = () => note("There are no cases that differ only in streams or in block size. The cpu and tpu suites have them.");
  const render = (rows) => {
    const charts = scalingCharts(rows);
    const grid = box("columns");
    return charts.length ? [grid, paged(charts, grid, (each) => scalingCard(...each), 12)] : none();
  };
  const { state, ...fields } = SERIES_FILTERS;
  return [
    box("stack tight", h("h1", {}, "Scaling"), note("Last night's bandwidth with one setting varied. A point leads to its series.")),
    scalingCharts(measured).length ? filtered(measured, query, fields, searchText, render) : none(),
  ];
}
