// Numbers, times and states in words. Values follow model/units.py.

const decimal = ["T", "G", "M", "k", ""].map((prefix, i) => [1000 ** (4 - i), prefix]);
const binary = ["Ti", "Gi", "Mi", "Ki", ""].map((prefix, i) => [1024 ** (4 - i), prefix]);
const fractions = ["", "m", "µ", "n"].map((prefix, i) => [1000 ** -i, prefix]);
const PREFIXES = new Map([
  ["B/s", decimal],
  ["B", binary],
  ["s", fractions],
]);

function scaleOf(value, unit) {
  const prefixes = PREFIXES.get(unit);
  if (!prefixes || !value) return { divisor: 1, label: unit };
  const [divisor, prefix] =
    prefixes.find(([size]) => Math.abs(value) >= 0.9995 * size) ?? prefixes.at(-1);
  return { divisor, label: prefix + unit };
}

function quantity(value, unit) {
  if (value == null) return "–";
  const { divisor, label } = scaleOf(value, unit);
  const number = value / divisor;
  const whole = !number || (Math.abs(number) >= 99.95 && Math.abs(number) < 1e12);
  return `${whole ? number.toFixed(0) : number.toPrecision(3)} ${label}`.trim();
}

const size = (bytes) => quantity(bytes, "B").replace(/\.0+ /, " ");
const change = (pct) => (pct == null ? "–" : `${pct < 0 ? "−" : "+"}${Math.abs(pct).toFixed(1)}%`);
const share = (fraction) => (fraction == null ? "–" : `${Math.round(100 * fraction)}%`);
const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 || noun.endsWith("s") ? "" : "s"}`;
const joined = (...parts) => parts.filter(Boolean).join(" · ");

// Times are seconds since 1970, and are shown in UTC as the logs and the database have them.
const timestamp = (seconds) =>
  new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ");
const day = (seconds) => timestamp(seconds).slice(0, 10);
const minute = (seconds) => `${timestamp(seconds).slice(0, 16)} UTC`;

function duration(seconds) {
  const units = [
    [86400, "day"],
    [3600, "hour"],
    [60, "minute"],
    [1, "second"],
  ];
  const [length, name] = units.find(([length]) => seconds >= 2 * length) ?? units.at(-1);
  return counted(Math.floor(Math.max(seconds, 0) / length), name);
}

// Most urgent first. A state has a glyph and a word, so that colour is never the only signal.
const STATES = {
  corrupt: ["✕", "corrupt", "broken"],
  failed: ["✕", "failed", "broken"],
  missing: ["✕", "missing", "broken"],
  unverified: ["✕", "unverified", "broken"],
  refused: ["✕", "refused", "broken"],
  series_changed: ["✕", "series changed", "broken"],
  regressed: ["▼", "regressed", "bad"],
  open: ["▼", "open", "bad"],
  slower: ["▼", "slower", "bad"],
  not_excluded: ["?", "loss not excluded", "broken"],
  culprit: ["▼", "culprit found", "bad"],
  range: ["?", "narrowed to a range", "warn"],
  stale: ["!", "stale", "warn"],
  absent: ["!", "absent", "warn"],
  known: ["▼", "known regression", "warn"],
  not_cleared: ["?", "not cleared", "warn"],
  suspect: ["?", "suspect", "warn"],
  inconclusive: ["?", "inconclusive", "warn"],
  unfinished: ["…", "unfinished", "warn"],
  incomplete: ["!", "incomplete", "warn"],
  unjudged: ["·", "not judged", "warn"],
  retried: ["!", "retried", "warn"],
  noisy: ["~", "too noisy", "warn"],
  no_data: ["!", "no data", "warn"],
  muted: ["▽", "muted", "plain"],
  no_baseline: ["○", "no baseline yet", "plain"],
  improved: ["▲", "improved", "good"],
  faster: ["▲", "faster", "good"],
  ok: ["✓", "ok", "good"],
  watched: ["○", "watched", "plain"],
  passed: ["✓", "passed", "good"],
  same: ["✓", "same", "good"],
  recovered: ["✓", "recovered", "good"],
  accepted: ["=", "accepted", "plain"],
  retired: ["–", "retired", "plain"],
  closed: ["✓", "closed", "plain"],
  not_reproduced: ["–", "not reproduced", "plain"],
  withdrawn: ["–", "withdrawn", "plain"],
  excluded: ["–", "excluded", "plain"],
  vanished: ["–", "vanished", "plain"],
  started: ["○", "started anew", "plain"],
  unsupported: ["–", "unsupported", "plain"],
  imported: ["·", "imported", "plain"],
  measured: ["·", "measured", "plain"],
};
const look = (state) => {
  const [glyph, word, tone] = STATES[state] ?? ["·", state, "plain"];
  return { glyph, word, tone };
};
const URGENCY = new Map(Object.keys(STATES).map((state, rank) => [state, rank]));
const byUrgency = (a, b) => URGENCY.get(a.state) - URGENCY.get(b.state);

const METRICS = new Map([
  ["d2h_bandwidth", "D2H bandwidth"],
  ["h2d_bandwidth", "H2D bandwidth"],
  ["p50_latency", "p50 latency"],
  ["p99_latency", "p99 latency"],
  ["slowest_bandwidth", "slowest member's bandwidth"],
]);
const metricOf = (series) => METRICS.get(series.metric) ?? series.metric;
const titleOf = (series) => `${series.benchmark} ${series.case_name}`;
const variantOf = (series) =>
  joined(
    metricOf(series),
    series.engine,
    series.framework,
    series.role !== "pair" && series.role,
    series.cache_mode !== "warm" && series.cache_mode,
    series.pool,
  );

const HOPS = { d2h: "Sender D2H", wire: "Wire (h2h)", h2d: "Receiver H2D" };
const CAUSES = {
  build: "the build",
  dependency: "a dependency",
  environment: "the machine or network, not the build",
};
const withChanges = (cause, changes) => (changes ? `${cause} (${changes})` : cause);
const causeOf = (item) => withChanges(CAUSES[item.cause] ?? "not known", item.software_changes);
