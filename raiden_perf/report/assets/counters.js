// What the kernel counted beside a series' timed calls.

const counterKind = (name) =>
  Object.hasOwn(data.counters, name) ? data.counters[name] : [name, "", 1];

/** A result's counters, each in the unit in which people read it. */
const countersOf = (result) =>
  Object.entries(result?.counters ?? {}).flatMap(([member, own]) =>
    Object.entries(own).map(([name, value]) => {
      const [label, unit, scale] = counterKind(name);
      return { member, label, unit, value: value * scale };
    }),
  );

function countersList(result) {
  const pairs = countersOf(result).map((each) => [
    `${each.label}, ${each.member}`,
    quantity(each.value, each.unit),
  ]);
  return pairs.length && h("details", {}, h("summary", {}, "Counters"), terms("facts", pairs));
}

function counterChart(label, readings) {
  const own = readings.filter((each) => each.label === label);
  const traces = groups(own, (each) => each.member)
    .slice(0, SYMBOLS.length)
    .map((line, i) =>
      namedLine(literal(line[0].member), i, {
        x: line.map((each) => timestamp(each.at)),
        y: line.map((each) => each.value),
        customdata: line.map((each) => address("runs", each.run.id)),
        hovertext: line.map((each) => hover(quantity(each.value, each.unit), minute(each.at))),
      }),
    );
  const title = `${label}${own[0].unit && ` (${own[0].unit})`}`;
  return chart(title, traces, { xaxis: timeAxis(own), yaxis: { title, rangemode: "tozero" } });
}

/** Of the nights whose details this page holds. They are unpacked only when the card is opened. */
async function countersCard(series, nights) {
  const readingsOf = async ({ run, at }) =>
    countersOf(await resultOf(series, run)).map((each) => ({ ...each, run, at }));
  const newest = nights.findLast((night) => night.value != null);
  const latest = newest ? await readingsOf(newest) : [];
  if (!latest.length) return null;
  const body = box("stack");

  async function fill() {
    if (body.firstChild) return;
    body.append(h("p", { class: "faint", "aria-busy": "true" }, "Reading the nights…"));
    const readings = [];
    for (const night of nights) if (night.run.details) readings.push(...(await readingsOf(night)));
    const earlier = (row) =>
      readings
        .filter((each) => each.run !== row.run)
        .filter((each) => each.member === row.member && each.label === row.label)
        .map((each) => each.value);
    const columns = [
      ["Counter", "text", (row) => row.label],
      ["Member", "short", (row) => row.member],
      quantityColumn("Latest", (row) => row.value),
      quantityColumn("Median before", (row) => median(earlier(row))),
    ];
    const labels = [...new Set(latest.map((each) => each.label))];
    const chosen = labels.find((label) => label === currentQuery().get("counter")) ?? labels[0];
    const holder = h("div", {}, counterChart(chosen, readings));
    const onchange = ({ target }) => {
      remember({ counter: target.value });
      holder.replaceChildren(counterChart(target.value, readings));
    };
    const options = labels.map((each) =>
      h("option", { selected: each === chosen ? "" : null }, each),
    );
    body.replaceChildren(
      h("form", {}, h("label", {}, "Counter", h("select", { class: "wide", onchange }, options))),
      holder,
      table(columns, latest),
    );
  }
  const open = currentQuery().has("counter") ? "" : null;
  const summary = h("summary", {}, h("b", {}, "Counters"));
  return h("details", { class: "card", open, ontoggle: fill }, summary, body);
}
