// A read from device to device, beside the three hops that it passes through.

const currentReads = () =>
  data.reads
    .map((read) => ({ ...seriesById.get(read.series_id), read }))
    .filter((series) => series.current)
    .sort(bySeriesUrgency);

const hopSeries = (read, hop) => seriesById.get(read.hops[hop]);
/** A hop's figure counts beside a read only if the same night measured both. */
const hopValue = (read, hop) => (hopSeries(read, hop)?.current ? hopSeries(read, hop).value : null);

function hopFigure(read, hop) {
  const series = hopSeries(read, hop);
  if (!series?.current) return h("span", { class: "faint" }, "not measured");
  const borrowed = series.engine !== seriesById.get(read.series_id).engine;
  const text = joined(quantity(series.value, series.unit), borrowed && series.engine);
  return link(
    address("series", series.name),
    isWorrying(series)
      ? h("span", { title: look(series.state).word }, badge(series.state, text))
      : text,
  );
}

function readsTable(reads) {
  return table(
    [
      seriesColumn(undefined, "Read"),
      ...Object.entries(HOPS).map(([hop, title]) => [
        title,
        "number",
        ({ read }) => hopFigure(read, hop),
        ({ read }) => ({ [`${title} (B/s)`]: hopValue(read, hop) }),
      ]),
      [
        "End to end",
        "number",
        (series) => h("b", {}, quantity(series.value, series.unit)),
        (series) => ({ "End to end (B/s)": series.value }),
      ],
      numberColumn("Of ceiling", ({ read }) => read.share, share),
      trendColumn(),
      stateColumn(),
    ],
    reads,
  );
}

function hopBars({ read, ...series }) {
  const values = Object.keys(HOPS).map((hop) => hopValue(read, hop));
  const longest = Math.max(...values, series.value) || 1;
  const slowest = read.share && Math.min(...values.filter(Boolean));
  const bar = (value, kind = "") =>
    h("div", {}, h("div", { class: `bar ${kind}`, style: `width: ${(100 * value) / longest}%` }));
  const ceiling = read.ceiling_is_borrowed ? "another engine's ceiling" : "the ceiling";
  const busy = Object.entries(read.busy_ns).map(([hop, ns]) => `${hop} ${quantity(ns / 1e9, "s")}`);
  return card(
    null,
    null,
    box("row", h("div", {}, seriesCell(series)), h("span", { class: "end" }, badge(series.state))),
    box(
      "bars",
      Object.entries(HOPS).map(([hop, title], i) => [
        h("span", {}, title),
        bar(values[i]),
        box("number", hopFigure(read, hop)),
        h("small", {}, slowest && values[i] === slowest && ceiling),
      ]),
      h("b", {}, "End to end"),
      bar(series.value, "whole"),
      h("b", { class: "number" }, quantity(series.value, series.unit)),
      h("small", {}, read.share && `${share(read.share)} of it`),
    ),
    busy.length && h("small", {}, `Busy during one read: ${busy.join(", ")}`),
  );
}

function hopsPage(query) {
  const reads = currentReads();
  const render = (rows) => {
    const grid = box("columns");
    const all = h("details", { class: "card" }, h("summary", {}, "As a table"), readsTable(rows));
    return [grid, paged(rows, grid, hopBars, 20), all];
  };
  return [
    box(
      "stack tight",
      h("h1", {}, "Hops"),
      note(
        "A read overlaps three hops. Each is also measured alone on the same night, and the slowest is the read's ceiling. " +
          "A share above 100% means that a hop's own case was disturbed, differs from the read, or is another engine's.",
      ),
    ),
    reads.length
      ? filtered(reads, query, SERIES_FILTERS, searchText, render)
      : note("Last night measured no d2d_read case."),
  ];
}

async function hopTrendsCard(read, nights, since) {
  const named = [
    ["End to end", seriesById.get(read.series_id)],
    ...Object.entries(HOPS).map(([hop, title]) => [title, hopSeries(read, hop)]),
  ];
  const lines = await Promise.all(
    named
      .filter(([, series]) => series)
      .map(async ([name, series]) => ({ name, series, trend: await trendOf(series) })),
  );
  if (lines.length < 2) return null;
  const draw = (shown) => {
    const runs = new Set(shown.map((night) => night.run));
    const { divisor, label } = scaleOf(shown.findLast((night) => night.value)?.value, "B/s");
    const traces = lines.map(({ name, series, trend }, i) => {
      const points = nightPoints(
        series,
        trend.filter((night) => runs.has(night.run)),
        (night) => night.value && night.value / divisor,
      );
      return namedLine(name, i, points);
    });
    const measured = lines
      .flatMap(({ trend }) => trend.filter((night) => runs.has(night.run)))
      .sort((a, b) => a.at - b.at);
    // On a log scale, the same loss is the same step for a fast hop as for a slow one.
    const xaxis = timeAxis(shown.length > 1 ? measured : shown);
    return chart("The read and its hops", traces, {
      xaxis,
      yaxis: { title: `Bandwidth (${label}), log scale`, type: "log", minorloglabels: "complete" },
    });
  };
  return card("Beside its hops", ...windowed(nights, since, draw));
}
