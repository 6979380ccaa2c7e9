// What pages are made of. Strings only ever become text nodes, so users' text stays text.

function h(tag, attributes = {}, ...children) {
  const element = ["svg", "polyline", "circle"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);
const box = (classes, ...children) => h("div", { class: classes }, children);
const note = (...children) => h("p", { class: "faint" }, children);
const command = (text) => h("code", { class: "command" }, text);
const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
const link = (href, ...children) => h("a", { href }, children);
const marks = (series) => series.marks.map((mark) => h("span", { class: "mark" }, mark));
const runLink = (run, text = run.id) => link(address("runs", run.id), text);

function badge(state, text) {
  const { glyph, word, tone } = look(state);
  return h("span", { class: `badge ${tone}` }, `${glyph} ${text ?? word}`);
}

function card(title, aside, ...children) {
  const heading =
    title && box("row", h("h2", {}, title), aside && h("span", { class: "end faint" }, aside));
  return h("section", { class: "card stack" }, heading, children);
}

function banner(state, title, ...children) {
  const { glyph, tone } = look(state);
  return h(
    "section",
    { class: `banner ${tone}`, "data-state": state },
    h("span", { class: "glyph", "aria-hidden": "true" }, glyph),
    box("stack tight", h("h1", {}, title), children),
  );
}

/** Pairs of a name and a value; those without a value are left out. */
function terms(classes, pairs) {
  const items = pairs
    .filter(([, value]) => value)
    .map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h(
    "dl",
    { class: classes },
    classes === "figures" ? items.map((item) => h("div", {}, item)) : items,
  );
}

/** Nested tables as pairs of a dotted key and text. */
function flattened(value, path = "") {
  const isTable =
    value &&
    typeof value === "object" &&
    (!Array.isArray(value) || value.some((item) => typeof item === "object"));
  if (!isTable) return [[path, Array.isArray(value) ? value.join(", ") : String(value ?? "")]];
  return Object.entries(value).flatMap(([key, inner]) =>
    flattened(inner, path ? `${path}.${key}` : key),
  );
}

/** Fills `target` with the first few items, and returns a button that adds more. */
function paged(items, target, render, first) {
  let shown = 0;
  const button = h("button", { type: "button", onclick: () => show(Math.max(first, 50)) });
  const holder = h("div", {}, button);
  function show(count) {
    target.append(...items.slice(shown, shown + count).map(render));
    shown += count;
    button.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
    if (shown >= items.length) holder.remove();
  }
  // A button that hides one item takes as much room as the item.
  show(items.length === first + 1 ? first + 1 : first);
  return shown < items.length && holder;
}

const seriesCell = (series) => [
  link(address("series", series.name), titleOf(series)),
  " ",
  marks(series),
  h("br"),
  h("small", {}, variantOf(series)),
];
