// Showing the page that the address names: #/SECTION[/ID][?FILTERS].

const SECTIONS = new Map([
  ["", { list: overviewPage }],
  ["incidents", { list: incidentsPage, one: incidentPage }],
  ["decisions", { list: decisionsPage, under: "incidents" }],
  ["losses", { list: lossesPage }],
  ["series", { list: seriesListPage, one: seriesPage }],
  ["chart", { list: overlayPage, under: "series" }],
  ["compare", { list: comparePage }],
  ["experiments", { list: experimentsPage, one: bisectionPage }],
  ["benchmarks", { list: benchmarksPage, one: benchmarkPage }],
  ["hops", { list: hopsPage }],
  ["scaling", { list: scalingPage }],
  ["runs", { list: runsPage, one: runPage }],
]);
const KEPT_PAGES = 8;
const main = document.querySelector("main");

/** The last pages as they were left, by their entries in the history, for Back and Forward. */
const kept = new Map();
let shown = null;

function forget(visit) {
  const holder = h("div", {}, kept.get(visit).elements);
  for (const old of holder.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
  kept.delete(visit);
}

async function pageAt(section, id, query) {
  const pages = SECTIONS.get(section);
  try {
    const page = await (id ? pages?.one?.(decodeURIComponent(id), query) : pages?.list(query));
    if (page) return page;
  } catch (error) {
    if (!(error instanceof URIError)) {
      reportError(error);
      return banner("failed", "This page could not be shown", note(String(error)));
    }
  }
  return banner(
    "vanished",
    "This report has no such page",
    note(`It was written ${minute(data.written_at)}; the link may be newer.`),
  );
}

async function navigate() {
  const hash = location.hash;
  const [, section, id, filters] = hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  if (shown) shown.top = scrollY;
  if (!history.state?.visit) history.replaceState({ visit: Math.random() }, "");
  const { visit } = history.state;
  main.setAttribute("aria-busy", "true");
  mirrorAddress();
  const page = kept.get(visit) ?? {
    elements: present([await pageAt(section, id, new URLSearchParams(filters))]),
    top: 0,
  };
  if (visit !== history.state?.visit) return;
  shown = page;
  main.replaceChildren(...page.elements);
  kept.delete(visit);
  kept.set(visit, page);
  if (kept.size > KEPT_PAGES) forget(kept.keys().next().value);
  main.setAttribute("aria-busy", "false");
  for (const item of document.querySelectorAll("nav a")) {
    const isCurrent = item.hash === `#/${SECTIONS.get(section)?.under ?? section}`;
    item.ariaCurrent = isCurrent ? "page" : null;
  }
  document.title = `${main.querySelector("h1").textContent} · raiden-perf`;
  scrollTo(0, page.top);
}

function redraw() {
  [...kept.keys()].forEach(forget);
  navigate();
}

// A first screen that is left open, as on a wall, must not stay green once its data is stale.
const countStale = () => data.pools.filter(isStale).length + (headline()[0] === "stale");
let staleCount = countStale();
setInterval(() => {
  if (countStale() !== staleCount) redraw();
  staleCount = countStale();
}, 60_000);

history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
navigate();
