// The series that lost most in a period, whatever became of the loss.

/** From the level before one of a series' alerts, to that after the same or a later one. */
function largestLoss(own) {
  const series = seriesById.get(own[0].series_id);
  const inOrder = own.toSorted((a, b) => a.first_bad_at - b.first_bad_at);
  const spans = inOrder.flatMap((first, i) =>
    inOrder.slice(i).map((last) => ({
      ...last,
      series,
      unit: series.unit,
      baseline: first.baseline,
      first_bad_at: first.first_bad_at,
      loss_pct: lossPct(series, first.baseline, last.value),
    })),
  );
  return spans.sort(byLoss)[0];
}

function lossesPage(query) {
  const steps = alerts
    .filter((alert) => alert.state !== "withdrawn")
    .map((alert) => ({ ...seriesById.get(alert.series_id), ...alert }));
  const columns = [
    seriesColumn((row) => row.series),
    trendColumn((row) => row.series),
    timeColumn("First bad night", (row) => row.first_bad_at),
    quantityColumn("Before", (row) => row.baseline),
    quantityColumn("After", (row) => row.value),
    quantityColumn("Now", (row) => row.series.value),
    LOSS_COLUMN,
    stateColumn("State", (row) => link(address("incidents", row.incident_id), badge(row.state))),
  ];
  const render = (rows) => {
    const losses = groups(rows, (row) => row.series_id).map(largestLoss);
    const title = `${counted(losses.length, "series")} lost speed`;
    return card(title, "largest first", table(columns, losses.sort(byLoss), 20));
  };
  const options = { timeOf: (row) => row.first_bad_at, period: "30d" };
  return [
    box(
      "stack tight",
      h("h1", {}, "Losses"),
      note(
        "Confirmed losses that began in the period, accepted and recovered ones too. " +
          "Half the rate and twice the time are both a loss of 50%.",
      ),
    ),
    filtered(steps, query, SERIES_FILTERS, searchText, render, options),
  ];
}
