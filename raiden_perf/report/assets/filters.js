// Narrowing a list by words, by fields and by a period. The choices are kept in the address.

const DAY_S = 86400;
const startOfDay = (text) => Date.parse(`${text}T00:00:00Z`) / 1000;
/** Each period's name and its start, counted back from when the page was written. */
const PERIODS = new Map([
  ["7d", ["7 days", data.written_at - 7 * DAY_S]],
  ["30d", ["30 days", data.written_at - 30 * DAY_S]],
  ["month", ["This month", startOfDay(`${day(data.written_at).slice(0, 7)}-01`)]],
  ["90d", ["90 days", data.written_at - 90 * DAY_S]],
  ["all", ["All time", -Infinity]],
]);

/** Buttons for the usual periods, and two dates for any other. */
function periodPicker(query, usual, onchange) {
  let period = PERIODS.has(query.get("period")) ? query.get("period") : usual;
  const [from, to] = ["from", "to"].map((name) =>
    h("input", { type: "date", name, value: query.get(name), oninput: mark }),
  );
  const hasDates = () => Boolean(from.value || to.value);
  const buttons = [...PERIODS].map(([key, [name]]) => {
    const onclick = () => {
      [period, from.value, to.value] = [key, "", ""];
      remember({ period: key !== usual && key });
      mark();
      onchange();
    };
    return h("button", { type: "button", value: key, onclick }, name);
  });
  function mark() {
    for (const each of buttons) each.ariaPressed = !hasDates() && each.value === period;
  }
  mark();
  const includes = (at) =>
    hasDates()
      ? !(at < startOfDay(from.value) || at >= startOfDay(to.value) + DAY_S)
      : at >= PERIODS.get(period)[1];
  const controls = [h("label", {}, "From", from), h("label", {}, "To", to)];
  return { includes, element: box("period", box("row", buttons), controls) };
}

function menu(field, title, items, query) {
  const chosen = query.get(field);
  const values = [...new Set([chosen, ...items.map((item) => item[field])])].filter(Boolean).sort();
  const options = values.map((value) =>
    h(
      "option",
      { value, selected: value === chosen ? "" : null },
      field === "state" ? look(value).word : value,
    ),
  );
  const select = h("select", { name: field }, h("option", { value: "" }, "All"), options);
  return (values.length > 1 || chosen) && h("label", {}, title, select);
}

/**
 * A search box and a menu for each field that varies, above `render` of the items that match.
 * With `timeOf`, there is a period too.
 */
function filtered(items, query, fields, textOf, render, { timeOf, period = "all" } = {}) {
  const search = h("input", {
    type: "search",
    name: "q",
    value: query.get("q"),
    placeholder: "Words in any order",
  });
  const picker = timeOf && periodPicker(query, period, changed);
  const results = box("stack");
  const form = h(
    "form",
    { onsubmit: (event) => event.preventDefault(), oninput: changed },
    h("label", {}, "Search", search),
    Object.entries(fields).map(([field, title]) => menu(field, title, items, query)),
    picker?.element,
  );

  function changed() {
    remember(Object.fromEntries(new FormData(form)));
    update();
  }

  function update() {
    const chosen = Object.fromEntries(new FormData(form));
    const words = search.value.toLowerCase().split(/\s+/);
    const matching = items.filter(
      (item) =>
        Object.keys(fields).every((field) => !chosen[field] || item[field] === chosen[field]) &&
        (!picker || picker.includes(timeOf(item))) &&
        words.every((word) => textOf(item).toLowerCase().includes(word)),
    );
    results.replaceChildren(
      ...present([matching.length ? render(matching) : note("Nothing matches.")]),
    );
  }
  update();
  return [form, results];
}
