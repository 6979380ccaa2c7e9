// Several series on one chart: #/chart?series=NAME&series=NAME.

/** With different units, each line is scaled by its median over this many first nights. */
const REFERENCE_NIGHTS = 5;
const NAME_PARTS = [
  ...["benchmark", "case_name", "metric", "engine", "framework", "role", "cache_mode"],
  ...["pool", "hardware", "link", "method_version"],
];

function chartAddress(chosen) {
  const query = location.hash.startsWith("#/chart") ? currentQuery() : new URLSearchParams();
  query.delete("series");
  for (const series of chosen) query.append("series", series.name);
  return `#/chart?${query}`;
}

/** Each line is named by what tells it from the others. */
function lineNames(chosen) {
  const varies = (part) => chosen.some((series) => series[part] !== chosen[0][part]);
  const parts = NAME_PARTS.filter(varies);
  return chosen.map((series) => joined(...parts.map((part) => series[part])) || titleOf(series));
}

function overlayChart(chosen, trends, since, isRelative) {
  const shown = trends.map((nights) => nights.filter((night) => night.at >= since));
  const largest = rangeOf(shown.flat().map((night) => night.value))[1];
  const { divisor, label } = scaleOf(largest, chosen[0].unit);
  const names = lineNames(chosen).map(literal);
  const traces = chosen.map((series, i) => {
    const values = shown[i].map((night) => night.value).filter((value) => value != null);
    const reference = median(values.slice(0, REFERENCE_NIGHTS));
    const y = ({ value }) => {
      if (!isRelative) return value == null ? null : value / divisor;
      const loss = lossPct(series, reference, value);
      return loss == null ? null : 100 - loss;
    };
    return namedLine(names[i], i, nightPoints(series, shown[i], y));
  });
  return chart("Several series", traces, {
    xaxis: timeAxis(shown.flat().sort((a, b) => a.at - b.at)),
    yaxis: {
      title: isRelative
        ? "Speed, % of its first nights shown"
        : `${label || "Value"}, ${chosen[0].better} is better`,
    },
  });
}

async function overlayCard(chosen, query) {
  const trends = await Promise.all(chosen.map(trendOf));
  // The series with most nights says how long "30 nights" is.
  const longest = trends.reduce((a, b) => (b.length > a.length ? b : a));
  if (!longest.length) return card(null, null, note("No night has measured these series."));
  const isMixed = chosen.some((s) => s.unit !== chosen[0].unit || s.better !== chosen[0].better);
  const relative = h("input", {
    type: "checkbox",
    checked: isMixed || query.has("relative") ? "" : null,
    disabled: isMixed ? "" : null,
    onchange: () => changeWindow({ relative: relative.checked && "1" }),
  });
  const draw = (shown) => {
    const since = shown.length < longest.length ? shown[0].run.started_at : -Infinity;
    return overlayChart(chosen, trends, since, relative.checked);
  };
  const title = h("label", { class: "check" }, relative, "Relative to the first nights");
  return card(title, ...windowed(longest, undefined, draw));
}

async function overlayPage(query) {
  const names = [...new Set(query.getAll("series"))];
  const known = present(names.map((name) => seriesByName.get(name)));
  const chosen = known.slice(0, SYMBOLS.length);
  const action = (text, choose) => [
    "",
    "control",
    // The window may have changed since the page was made.
    (series) =>
      h("button", { type: "button", onclick: () => go(chartAddress(choose(series))) }, text),
  ];
  const remove = action("Remove", (series) => chosen.filter((each) => each !== series));
  const add = action("Add", (series) => [...chosen, series]);
  const likeness = (series) => NAME_PARTS.filter((p) => series[p] === chosen[0]?.[p]).length;
  const others = data.series
    .filter((series) => !chosen.includes(series))
    .sort((a, b) => likeness(b) - likeness(a));
  return [
    h("h1", {}, `${counted(chosen.length, "series")} on one chart`),
    known.length < names.length &&
      note(`This report lacks ${names.filter((name) => !seriesByName.has(name)).join(", ")}.`),
    chosen.length && [
      await overlayCard(chosen, query),
      card(null, null, table([...SERIES_COLUMNS, remove], chosen)),
    ],
    chosen.length < SYMBOLS.length
      ? card(
          "Add a series",
          "the most alike first",
          filtered(others, query, SERIES_FILTERS, searchText, (rows) =>
            table([...SERIES_COLUMNS, add], rows, 8),
          ),
        )
      : note(`A chart takes ${SYMBOLS.length} series; any more are left out.`),
  ];
}
