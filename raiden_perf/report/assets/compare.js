// Any two builds or nights side by side: #/compare?a=build:ID&b=night:RUN.

const hasNights = (run) => ["nightly", "import"].includes(run.kind);
const compareAddress = (a, b) => `#/compare?${new URLSearchParams({ a, b })}`;

/** Each side's key and name, newest first. */
function comparableSides() {
  const runs = data.runs.filter(hasNights).toReversed();
  const builds = [...new Set(runs.flatMap((run) => run.builds))];
  const nameOf = (run) => joined(minute(run.started_at), run.pools.join(", "));
  return {
    Builds: builds.map((build) => [`build:${build}`, build]),
    Nights: runs.map((run) => [`night:${run.id}`, nameOf(run)]),
  };
}

/** A build stands for its nights that count. A night that is asked for shows even if excluded. */
const isOn = (side) => (night) =>
  night.value != null &&
  (side === `night:${night.run.id}` ||
    (side === `build:${night.build}` && night.state !== "excluded"));

async function sideBySide(a, b) {
  const rows = [];
  // A few at a time, since all series' nights at once may not fit in memory.
  for (let start = 0; start < data.series.length; start += 100) {
    const some = data.series.slice(start, start + 100).map(async (series) => {
      const nights = await trendOf(series);
      const sides = [a, b].map((side) => nights.filter(isOn(side)).map((night) => night.value));
      const [before, after] = sides.map(median);
      const counts = sides.map((values) => values.length);
      return { ...series, before, after, counts, loss_pct: lossPct(series, before, after) };
    });
    rows.push(...(await Promise.all(some)));
  }
  return rows.filter((row) => row.counts.some(Boolean)).sort(byLoss);
}

const SIDE_BY_SIDE_COLUMNS = [
  seriesColumn(),
  quantityColumn("A", (row) => row.before),
  quantityColumn("B", (row) => row.after),
  percentColumn("Speed of B", (row) => (row.loss_pct == null ? null : -row.loss_pct)),
  percentColumn("Noise", (row) => row.noise_pct, percentage),
  [
    "Nights",
    "number",
    (row) => row.counts.join(" and "),
    ({ counts }) => ({ "Nights of A": counts[0], "Nights of B": counts[1] }),
  ],
];

async function comparePage(query) {
  const sides = comparableSides();
  const known = new Map(Object.values(sides).flat());
  const usual = sides.Builds.length > 1 ? sides.Builds : sides.Nights;
  const [a, b] = [query.get("a") ?? usual[1]?.[0], query.get("b") ?? usual[0]?.[0]];
  const title = h("h1", {}, "Side by side");
  if (!a || !b) return [title, note("This needs two nights.")];
  const picker = (name, chosen) => {
    const option = ([value, text]) =>
      h("option", { value, selected: value === chosen ? "" : null }, text);
    const onchange = ({ target }) => {
      const next = currentQuery();
      for (const [key, value] of Object.entries({ a, b, [name]: target.value }))
        next.set(key, value);
      go(`#/compare?${next}`);
    };
    const options = Object.entries(sides).map(([label, own]) =>
      h("optgroup", { label }, own.map(option)),
    );
    const absent = !known.has(chosen) && option([chosen, chosen]);
    const select = h("select", { name, class: "wide", onchange }, absent, options);
    return h("label", {}, name.toUpperCase(), select);
  };
  const absent = [a, b].find((side) => !known.has(side));
  const rows = absent ? [] : await sideBySide(a, b);
  const render = (shown) => {
    const both = shown.filter((row) => row.counts.every(Boolean)).length;
    const alone = shown.length - both;
    const heading = `${counted(both, "series")} on both sides${alone ? `, ${alone} on one` : ""}`;
    return card(heading, "largest loss first", table(SIDE_BY_SIDE_COLUMNS, shown, 20));
  };
  const { state, ...fields } = SERIES_FILTERS;
  return [
    box(
      "stack tight",
      title,
      note(
        "A build is the median of its nights. Other nights may have had other hosts, so only ",
        link("#/experiments", "an experiment"),
        " proves that a build is slower.",
      ),
    ),
    h("form", {}, picker("a", a), picker("b", b)),
    absent
      ? note(`This report has no night of ${absent}.`)
      : filtered(rows, query, fields, searchText, render),
  ];
}
