// How last night's figures change with one setting, such as streams, block size or load.

const AXES = [
  { title: "Streams", key: "parallelism", follows: [], tick: String },
  {
    title: "Block size",
    key: "block_bytes",
    follows: ["num_blocks", "num_layers", "model", "tokens"],
    tick: size,
  },
  { title: "Reads in flight", key: "concurrency", follows: ["requests"], tick: String },
  { title: "Reads a second", key: "request_rate", follows: ["requests"], tick: String },
  { title: "Senders", key: "senders", follows: [], tick: String },
  { title: "Receivers", key: "receivers", follows: [], tick: String },
];
// These repeat block_bytes, or do not change one engine's figure.
const UNLABELLED = ["block_size", "shape", "baselines"];

const SETTINGS = {
  parallelism: (count) => counted(count, "stream"),
  block_bytes: (bytes) => `${size(bytes)} blocks`,
  num_blocks: (count) => counted(count, "block"),
  num_layers: (count) => counted(count, "layer"),
  num_slots: (count) => counted(count, "slot"),
  tokens: (count) => counted(count, "token"),
  concurrency: (count) => `${count} in flight`,
  senders: (count) => counted(count, "sender"),
  receivers: (count) => counted(count, "receiver"),
  scatter: (shuffled) => (shuffled ? "scattered" : "in order"),
};
function setting(key, value) {
  if (Object.hasOwn(SETTINGS, key)) return SETTINGS[key](value);
  if (typeof value === "string") return value;
  return value === true ? key : value && `${key} ${value}`;
}

/** A series' settings in words, but for those that vary along its line. */
function settingsOf(series, varied) {
  const parameters = Object.entries(series.parameters).filter(
    ([key]) => ![...varied, ...UNLABELLED].includes(key),
  );
  return [
    series.engine,
    series.cache_mode,
    ...parameters.map(([key, value]) => setting(key, value)),
  ].filter(Boolean);
}

/** Lines of two points or more. Settings that follow the axis split a line only if it is ambiguous. */
function linesAlong(axis, measured, follows = axis.follows) {
  return groups(measured, (series) => settingsOf(series, [axis.key, ...follows])).flatMap(
    (line) => {
      const places = groups(line, (series) => series.parameters[axis.key]).length;
      if (places < 2) return [];
      return places < line.length && follows.length
        ? linesAlong(axis, line, follows.slice(0, -1))
        : [line];
    },
  );
}

const common = (lists) => lists[0].filter((word) => lists.every((words) => words.includes(word)));

function scalingCard(axis, lines) {
  const x = (series) => series.parameters[axis.key];
  const all = lines.flat();
  const [first] = all;
  const fixed = lines.map((line) => common(line.map((series) => settingsOf(series, [axis.key]))));
  const shared = common(fixed);
  const { divisor, label } = scaleOf(Math.max(...all.map((series) => series.value)), first.unit);
  const ticks = [...new Set(all.map(x))];
  const traces = lines.map((line, i) => {
    const points = line.toSorted((a, b) => x(a) - x(b));
    return {
      ...lineStyle(i),
      name: literal(fixed[i].filter((word) => !shared.includes(word)).join(", ") || "default"),
      x: points.map(x),
      y: points.map((series) => series.value / divisor),
      hovertext: points.map((series) =>
        hover(quantity(series.value, series.unit), titleOf(series), variantOf(series)),
      ),
      customdata: points.map((series) => address("series", series.name)),
    };
  });
  const title = `${first.benchmark} ${metricOf(first)} by ${axis.title.toLowerCase()}`;
  return card(
    [title, " ", marks(first)],
    null,
    h(
      "small",
      {},
      joined(first.pool, first.framework, first.role !== "pair" && first.role, shared.join(", ")),
    ),
    chart(title, traces, {
      showlegend: lines.length > 1,
      xaxis: { title: axis.title, type: "log", tickvals: ticks, ticktext: ticks.map(axis.tick) },
      yaxis: {
        title: `${first.unit === "s" ? "Time" : "Bandwidth"} (${label})`,
        rangemode: "tozero",
      },
    }),
  );
}

/** Each chart's axis and lines. A chart takes as many lines as there are kinds of marker. */
function scalingCharts(measured) {
  return AXES.flatMap((axis) => {
    const onAxis = measured.filter(
      (series) => ["B/s", "s"].includes(series.unit) && series.parameters[axis.key] > 0,
    );
    return groups(onAxis, (series) => [
      series.pool,
      series.benchmark,
      series.metric,
      series.unit,
      series.framework,
      series.role,
    ]).flatMap((group) => {
      const lines = linesAlong(axis, group);
      return groups(lines.entries(), ([i]) => Math.floor(i / SYMBOLS.length)).map((part) => [
        axis,
        part.map(([, line]) => line),
      ]);
    });
  });
}

function scalingPage(query) {
  const measured = data.series
    .filter((series) => series.current && series.value)
    .sort((a, b) => (b.role === "pair") - (a.role === "pair"));
  const none = () =>
    note(
      "There are no cases that differ only in streams or in block size. The cpu and tpu suites have them.",
    );
  const render = (rows) => {
    const charts = scalingCharts(rows);
    const section = (own) => {
      const grid = box("columns");
      return [grid, paged(own, grid, (each) => scalingCard(...each), 4)];
    };
    return charts.length ? groups(charts, ([axis]) => axis.key).map(section) : none();
  };
  const { state, ...fields } = SERIES_FILTERS;
  return [
    box(
      "stack tight",
      h("h1", {}, "Scaling"),
      note("Last night's figures with one setting varied. A point leads to its series."),
    ),
    scalingCharts(measured).length ? filtered(measured, query, fields, searchText, render) : none(),
  ];
}
