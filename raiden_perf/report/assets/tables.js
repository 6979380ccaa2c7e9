// Tables that sort, and CSV of a table or a chart.

/** Text that a spreadsheet would run as a formula gets a leading quote, as in store/export.py. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^ *[=+\-@\t\r\n]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** `recordsOf` gives one object a line; their keys are the headings. */
function csvButton(recordsOf) {
  function save() {
    const records = recordsOf();
    const names = [...new Set(records.flatMap(Object.keys))];
    const lines = [names, ...records.map((record) => names.map((name) => record[name]))];
    const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
    // Without the mark, Excel takes the file for the system's own encoding.
    const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    const page = location.hash.match(/^#\/([a-z]+)/)?.[1] ?? "last-night";
    h("a", { href, download: `raiden-perf-${page}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return h("button", { type: "button", class: "quiet end", onclick: save }, "CSV");
}

/** What a column is sorted and saved by: its own exact values, or else the words of its cells. */
function recordOf([name, , cell, exact], row) {
  if (!exact) {
    const holder = h("td", {}, cell(row));
    for (const each of holder.querySelectorAll("br")) each.replaceWith(" ");
    const text = holder.textContent.trim();
    return { [name]: text === "–" ? null : text };
  }
  const value = exact(row);
  return value && typeof value === "object" ? value : { [name]: value };
}

const COLLATOR = new Intl.Collator("en", { numeric: true });
/** `order` is a column's name, after a `-` to descend. Rows without a value come last. */
function sorted(rows, columns, order) {
  const column = columns.find(([name]) => name === order.replace(/^-/, ""));
  if (!column) return rows;
  const sign = order.startsWith("-") ? -1 : 1;
  const compare = (a, b) => (typeof a === "number" ? a - b : COLLATOR.compare(a, b));
  const keyOf = (row) =>
    column[1] === "state" ? URGENCY.get(row.state) : Object.values(recordOf(column, row))[0];
  return rows
    .map((row) => [keyOf(row), row])
    .sort(([a], [b]) => (a == null || b == null ? (a == null) - (b == null) : sign * compare(a, b)))
    .map(([, row]) => row);
}

/** A column is its heading, its class, what it shows of a row, and perhaps its exact value. */
function table(columns, rows, first = 50) {
  const withData = columns.filter(([, kind]) => !["trend", "control"].includes(kind));
  const holder = box("stack tight");
  const render = (row) =>
    h(
      "tr",
      {},
      columns.map(([name, kind, cell]) => h("td", { class: kind, "data-label": name }, cell(row))),
    );

  function heading(column, order) {
    const [name, kind] = column;
    if (!withData.includes(column)) return h("th", { class: kind }, name);
    const direction = { __proto__: null, [name]: "ascending", [`-${name}`]: "descending" }[order];
    const descends = direction ? direction === "ascending" : ["number", "date"].includes(kind);
    const onclick = () => {
      const next = descends ? `-${name}` : name;
      remember({ sort: next });
      show(next);
      holder.querySelector("[aria-sort] button").focus();
    };
    return h(
      "th",
      { class: kind, "aria-sort": direction },
      h("button", { type: "button", class: "quiet", onclick }, name),
    );
  }

  function show(order) {
    const inOrder = sorted(rows, withData, order);
    const body = h("tbody");
    const more = paged(inOrder, body, render, first);
    const headings = columns.map((column) => heading(column, order));
    const records = () =>
      inOrder.map((row) => Object.assign({}, ...withData.map((each) => recordOf(each, row))));
    holder.replaceChildren(
      box("scroll", h("table", {}, h("thead", {}, h("tr", {}, headings)), body)),
      box("row", more, csvButton(records)),
    );
  }
  show(currentQuery().get("sort") ?? "");
  return holder;
}

// Columns that many tables have. In CSV a value is in base units, and a time in ISO 8601.

const seriesColumn = (seriesOf = (row) => row, name = "Series") => [
  name,
  "text",
  (row) => seriesCell(seriesOf(row)),
  (row) => seriesOf(row).name,
];
const trendColumn = (seriesOf = (row) => row) => [
  "Last 60 nights",
  "trend",
  (row) => sparkline(seriesOf(row)),
];
const quantityColumn = (name, valueOf, unitOf = (row) => row.unit) => [
  name,
  "number",
  (row) => quantity(valueOf(row), unitOf(row)),
  (row) => ({ [name]: valueOf(row), Unit: unitOf(row) }),
];
const percentColumn = (name, valueOf, spell = change) => [
  name,
  "number",
  (row) => spell(valueOf(row)),
  (row) => ({ [`${name} (%)`]: valueOf(row) }),
];
const numberColumn = (name, valueOf, spell = String) => [
  name,
  "number",
  (row) => (valueOf(row) == null ? "–" : spell(valueOf(row))),
  valueOf,
];
const timeColumn = (name, timeOf, cell = (row) => day(timeOf(row))) => [
  name,
  "date",
  (row) => (timeOf(row) == null ? "–" : cell(row)),
  (row) => (timeOf(row) == null ? null : `${timestamp(timeOf(row)).replace(" ", "T")}Z`),
];
const stateColumn = (name = "State", cell = (row) => badge(row.state)) => [
  name,
  "state",
  cell,
  (row) => row.state,
];
const CHANGE_COLUMN = percentColumn("Change", (row) => row.change_pct);
const LOSS_COLUMN = percentColumn("Loss", (row) => row.loss_pct, percentage);

const SERIES_COLUMNS = [
  seriesColumn(),
  trendColumn(),
  timeColumn("Measured", (series) => series.measured_at),
  quantityColumn("Latest", (series) => series.value),
  quantityColumn("Baseline", (series) => series.baseline),
  CHANGE_COLUMN,
  stateColumn("State", (series) => [
    badge(series.state),
    series.rerun_cause &&
      box("", h("small", {}, `rerun: ${withChanges(series.rerun_cause, series.rerun_changes)}`)),
  ]),
];
