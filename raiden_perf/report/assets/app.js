// Showing the page that the address names: #/SECTION[/ID][?FILTERS].

const SECTIONS = new Map([
  ["", { list: overviewPage }],
  ["incidents", { list: incidentsPage, one: incidentPage }],
  ["series", { list: seriesListPage, one: seriesPage }],
  ["hops", { list: hopsPage }],
  ["scaling", { list: scalingPage }],
  ["runs", { list: runsPage, one: runPage }],
]);
const main = document.querySelector("main");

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
  main.setAttribute("aria-busy", "true");
  const page = await pageAt(section, id, new URLSearchParams(filters));
  if (hash !== location.hash) return;
  for (const old of main.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
  main.replaceChildren(...present([page]));
  main.setAttribute("aria-busy", "false");
  for (const item of document.querySelectorAll("nav a")) {
    item.ariaCurrent = item.hash === `#/${section}` ? "page" : null;
  }
  document.title = `${main.querySelector("h1").textContent} · raiden-perf`;
  scrollTo(0, 0);
}

// A first screen that is left open, as on a wall, must not stay green once its data is stale.
const countStale = () => data.pools.filter(isStale).length;
let staleCount = countStale();
setInterval(() => {
  if (countStale() !== staleCount && /^#?\/?$/.test(location.hash)) navigate();
  staleCount = countStale();
}, 60_000);

addEventListener("hashchange", navigate);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", navigate);
navigate();
