// Sparklines, drawn here, and charts, drawn by Plotly.

const SPARK_NIGHTS = 60;
// Without a least range, a steady series' noise would fill its chart and look like trouble.
const LEAST_RANGE = 0.1;
// More would run together into a bar. A night's tooltip still names its build.
const MOST_BUILD_MARKS = 200;
const SYMBOLS = [
  "circle",
  "square",
  "diamond",
  "triangle-up",
  "cross",
  "star",
  "triangle-down",
  "x",
];
// Okabe and Ito's colours, which stay apart for colour-blind readers.
const LINE_COLOURS = [
  "#0072b2",
  "#e69f00",
  "#009e73",
  "#cc79a7",
  "#56b4e9",
  "#d55e00",
  "#999999",
  "#b8a800",
];

/** Plotly reads some HTML in its labels. */
const literal = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const unescaped = (text) =>
  text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
const hover = (...lines) => lines.filter(Boolean).map(literal).join("<br>");

function colour(name) {
  const probe = document.body.appendChild(h("span", { style: `color: var(--${name})` }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function rangeOf(values) {
  const known = values.filter((value) => value != null);
  if (!known.length) return [0, 1];
  const low = known.reduce((a, b) => Math.min(a, b));
  const high = known.reduce((a, b) => Math.max(a, b));
  const middle = (low + high) / 2;
  const half = Math.max(high - low, LEAST_RANGE * Math.abs(middle)) / 2 || 1;
  return [middle - half, middle + half];
}

function sparkline(series) {
  const svg = h("svg", {
    class: `spark ${look(series.state).tone}`,
    viewBox: "0 0 132 28",
    "aria-hidden": "true",
  });
  trendOf(series).then((all) => {
    const nights = all.slice(-SPARK_NIGHTS);
    const [low, high] = rangeOf(nights.map((night) => night.value));
    const step = 128 / Math.max(nights.length - 1, 10);
    const points = nights.flatMap(({ value }, i) =>
      value == null
        ? []
        : [[128 - (nights.length - 1 - i) * step, 26 - (24 * (value - low)) / (high - low)]],
    );
    svg.append(h("polyline", { points: points.join(" ") }));
    if (nights.at(-1)?.value != null)
      svg.append(h("circle", { cx: 128, cy: points.at(-1)[1], r: 2.6 }));
  });
  return svg;
}

/** A time axis keeps its zoom in the address. */
function zoomInAddress() {
  const ends = currentQuery().get("zoom")?.split("_") ?? [];
  const isValid = ends.length === 2 && ends.every((end) => Date.parse(end));
  return isValid ? { range: ends.map((end) => end.replace("T", " ")) } : {};
}

function rememberZoom(element) {
  const { range, autorange } = element.layout.xaxis;
  const ends = range.map((end) => end.slice(0, 16).replace(" ", "T"));
  remember({ zoom: !autorange && ends.join("_") });
}

/** A line for each point. Marks along a chart's edge have no value. */
const chartRecords = (traces, xaxis, yaxis) =>
  traces.flatMap((trace) =>
    trace.x.map((x, i) => ({
      Line: unescaped(trace.name),
      [xaxis.title]: x,
      [yaxis.title]: trace.yaxis === "y2" ? null : trace.y[i],
    })),
  );

/** A chart that is drawn when it comes into view. A point's `customdata` is where a click leads. */
function chart(label, traces, { xaxis, yaxis, ...rest }) {
  const element = h("div", { class: "chart", role: "img", "aria-label": label });
  const isOfTime = xaxis.type === "date";
  const axis = (own) => ({
    gridcolor: colour("line"),
    linecolor: colour("line"),
    zeroline: false,
    automargin: true,
    ...own,
    title: { text: literal(own.title), standoff: 10, font: { size: 12 } },
  });
  const observer = new IntersectionObserver(
    async (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      await loadPlotly();
      const layout = {
        paper_bgcolor: "transparent",
        plot_bgcolor: "transparent",
        hovermode: "closest",
        font: {
          color: colour("faint"),
          family: getComputedStyle(document.body).fontFamily,
          size: 12,
        },
        margin: { l: 10, r: 10, t: 10, b: 10 },
        showlegend: true,
        legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
        hoverlabel: {
          bgcolor: colour("card"),
          bordercolor: colour("line"),
          font: { color: colour("ink") },
          align: "left",
        },
        xaxis: axis({ ...xaxis, ...(isOfTime && zoomInAddress()) }),
        yaxis: axis(yaxis),
        ...rest,
      };
      const drawn = traces
        .filter((trace) => trace.x.length)
        .map((trace) => ({ hoverinfo: "text", ...trace }));
      const config = { displayModeBar: false, responsive: true, doubleClick: "autosize" };
      await Plotly.newPlot(element, drawn, layout, config);
      if (isOfTime) {
        element.on("plotly_relayout", (changes) => {
          if (Object.keys(changes).some((key) => key.startsWith("xaxis."))) rememberZoom(element);
        });
      }
      element.on("plotly_click", ({ points: [point] }) => {
        if (point.customdata) go(point.customdata);
      });
    },
    { rootMargin: "400px" },
  );
  observer.observe(element);
  const save = csvButton(() => chartRecords(traces, xaxis, yaxis));
  return box("figure", element, box("row", save));
}

/** One line of several, told apart by its markers as well as its colour. */
const lineStyle = (i) => ({
  mode: "lines+markers",
  line: { color: LINE_COLOURS[i], width: 1.6 },
  marker: { color: LINE_COLOURS[i], symbol: SYMBOLS[i], size: 7 },
});

function namedLine(name, i, points) {
  const style = lineStyle(i);
  return {
    name,
    ...points,
    ...style,
    marker: { ...style.marker, maxdisplayed: 45 },
    hovertext: points.hovertext.map((text) => `${name}<br>${text}`),
  };
}

function timeAxis(nights) {
  const [first, last] = [nights[0].at, nights.at(-1).at];
  const margin = last > first ? 0.02 * (last - first) : 2 * 86400;
  return {
    title: "Measured (UTC)",
    type: "date",
    showgrid: false,
    range: [first - margin, last + margin].map(timestamp),
  };
}

function nightPoints(series, nights, y) {
  return {
    x: nights.map((night) => timestamp(night.at)),
    y: nights.map(y),
    customdata: nights.map((night) => address("runs", night.run.id)),
    hovertext: nights.map((night) =>
      hover(
        joined(night.value != null && quantity(night.value, series.unit), look(night.state).word),
        night.baseline != null && `baseline ${quantity(night.baseline, series.unit)}`,
        minute(night.at),
        night.build && `build ${night.build}`,
      ),
    ),
  };
}

/** A line and a label for each step: where it began, and where it was accepted or ended. */
function stepMarks(series, nights) {
  const steps = alerts
    .filter((alert) => alert.series_id === series.id && alert.state !== "withdrawn")
    .flatMap((alert) => [
      { at: alert.first_bad_at, text: `▼ ${change(alert.change_pct)}`, tone: "bad", y: 0.9 },
      ...(alert.closed_at
        ? [
            {
              at: alert.closed_at,
              text: `${look(alert.state).glyph} ${alert.state}`,
              tone: look(alert.state).tone,
              y: 0.83,
            },
          ]
        : []),
    ])
    // A night's time is rounded down, so a step belongs to the last night that is not after it.
    .map((step) => ({ ...step, at: nights.findLast((night) => night.at <= step.at)?.at }))
    .filter((step) => step.at != null);
  const late = nights[0].at + 0.9 * (nights.at(-1).at - nights[0].at);
  const ink = (step) => colour(step.tone === "plain" ? "ink" : step.tone);
  return {
    shapes: steps.map((step) => ({
      type: "line",
      x0: timestamp(step.at),
      x1: timestamp(step.at),
      yref: "paper",
      y0: 0,
      y1: 0.94,
      line: { color: ink(step), width: 1, dash: "dot" },
    })),
    annotations: steps.map((step) => ({
      x: timestamp(step.at),
      yref: "paper",
      y: step.y,
      text: step.text,
      showarrow: false,
      xanchor: step.at > late ? "right" : "left",
      font: { color: ink(step) },
      bgcolor: colour("card"),
    })),
  };
}

function trendChart(series, nights) {
  const mirrored = (night) => 2 * night.baseline - night.limit;
  const banded = nights.filter((night) => night.baseline != null && night.limit != null);
  const [low, high] = rangeOf([
    ...nights.map((night) => night.value),
    ...banded.map((night) => night.limit),
    ...banded.map(mirrored),
  ]);
  const { divisor, label } = scaleOf(Math.max(Math.abs(low), Math.abs(high)), series.unit);
  const scaled = (value) => (value == null ? null : value / divisor);
  const backdrop = (rows, y) => ({
    x: rows.map((night) => timestamp(night.at)),
    y: rows.map((night) => scaled(y(night))),
    mode: "lines",
    hoverinfo: "skip",
  });
  const flagged = (name, test, symbol, tone, y) => ({
    name,
    mode: "markers",
    marker: { symbol, color: colour(tone), size: nights.length > 300 ? 7 : 10 },
    ...nightPoints(series, nights.filter(test), (night) => y ?? scaled(night.value)),
    yaxis: y ? "y2" : "y",
  });
  const inState = (state) => (night) => night.state === state;
  const isNewBuild = (night, i) => i > 0 && night.build !== nights[i - 1].build;
  const marksBuilds = nights.filter(isNewBuild).length <= MOST_BUILD_MARKS;
  const traces = [
    {
      ...backdrop(banded, (night) => night.limit),
      name: "Limit",
      showlegend: false,
      line: { width: 0, shape: "hvh" },
    },
    {
      ...backdrop(banded, mirrored),
      name: "Normal range",
      fill: "tonexty",
      fillcolor: "rgba(125,145,175,0.2)",
      line: { width: 0, shape: "hvh" },
    },
    {
      ...backdrop(
        nights.filter((night) => night.baseline != null),
        (night) => night.baseline,
      ),
      name: "Baseline (median)",
      line: { color: colour("faint"), width: 1.3, dash: "dash", shape: "hvh" },
    },
    {
      name: "Night's median",
      mode: "lines+markers",
      ...nightPoints(series, nights, (night) => scaled(night.value)),
      line: { color: colour("accent"), width: nights.length > 300 ? 0.6 : 1.4 },
      marker: { size: nights.length > 300 ? 2 : nights.length > 10 ? 5 : 9 },
    },
    flagged("Suspect", inState("suspect"), "diamond", "warn"),
    flagged("Regressed", inState("regressed"), "triangle-down", "bad"),
    flagged("Improved", inState("improved"), "triangle-up", "good"),
    flagged(
      "Excluded",
      (night) => night.state === "excluded" && night.value != null,
      "circle-open",
      "ink",
    ),
    flagged("No value", (night) => night.value == null, "x", "broken", 0.04),
    flagged(
      "New build",
      (night, i) => marksBuilds && isNewBuild(night, i),
      "line-ns-open",
      "faint",
      0.975,
    ),
  ];
  return chart(`Trend of ${series.name}`, traces, {
    xaxis: timeAxis(nights),
    yaxis: {
      title: `${metricOf(series)}${label && ` (${label})`}, ${series.better} is better`,
      range: [low - 0.14 * (high - low), high + 0.3 * (high - low)].map(scaled),
    },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    ...stepMarks(series, nights),
  });
}

function samplesChart(result) {
  const seconds = result.samples_ns.map((ns) => ns / 1e9);
  const median = (result.summary?.median_ns ?? NaN) / 1e9;
  const { divisor, label } = scaleOf(seconds[0], "s");
  const [low, high] = rangeOf(seconds.map((value) => value / divisor));
  const margin = 0.08 * (high - low);
  const traces = [
    {
      name: "Sample",
      mode: "markers",
      marker: { color: colour("accent"), size: 5 },
      x: seconds.map((_, i) => i + 1),
      y: seconds.map((value) => value / divisor),
      hovertext: seconds.map((value) => quantity(value, "s")),
    },
    {
      name: "Median",
      mode: "lines",
      line: { color: colour("faint"), dash: "dash", width: 1.3 },
      hoverinfo: "skip",
      x: median ? [0.5, seconds.length + 0.5] : [],
      y: [median / divisor, median / divisor],
    },
  ];
  return chart("Raw samples", traces, {
    xaxis: {
      title: "Sample, in the order taken",
      showgrid: false,
      dtick: seconds.length < 12 ? 1 : undefined,
    },
    yaxis: { title: `Time (${label})`, range: [low - margin, high + margin] },
  });
}
