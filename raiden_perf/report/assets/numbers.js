// The little arithmetic that the page does itself.

function median(values) {
  const inOrder = values.toSorted((a, b) => a - b);
  const middle = inOrder.length / 2;
  return inOrder.length ? (inOrder[Math.ceil(middle) - 1] + inOrder[Math.floor(middle)]) / 2 : null;
}

/** The share of the speed that was lost, as `loss_pct` in SQL: positive is worse. */
function lossPct(series, before, after) {
  if (before == null || after == null) return null;
  if (before === after) return 0;
  const [lost, whole] =
    series.better === "higher" ? [before - after, before] : [after - before, after];
  return whole ? (100 * lost) / Math.abs(whole) : null;
}

const byLoss = (a, b) =>
  (a.loss_pct == null) - (b.loss_pct == null) || (b.loss_pct ?? 0) - (a.loss_pct ?? 0);
const percentage = (pct) => (pct == null ? "–" : `${pct.toFixed(1).replace("-", "−")}%`);

const groups = (items, keyOf) => [
  ...Map.groupBy(items, (item) => JSON.stringify(keyOf(item))).values(),
];
