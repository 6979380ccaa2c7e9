// Unpacking what dashboard.py and packing.py put into the page.

const packed = (name) => document.getElementById(`packed-${name}`).textContent;

function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

const data = await unpack(packed("data")).json();
const packedTrends = packed("trends").split("\n");
const seriesById = new Map(data.series.map((series) => [series.id, series]));
const seriesByName = new Map(data.series.map((series) => [series.name, series]));
const runsById = new Map(data.runs.map((run) => [run.id, run]));
const alerts = data.incidents.flatMap((incident) => incident.alerts);
const alertsById = new Map(alerts.map((alert) => [alert.id, alert]));

/** A series' nights, oldest first. Each is unpacked only when it is shown. */
async function trendOf(series) {
  const { columns, planes, states } = data.trend_format;
  const bytes = new Uint8Array(await unpack(packedTrends[series.trend]).arrayBuffer());
  const count = bytes.length / planes / Object.keys(columns).length;
  const nights = Array.from({ length: count }, () => ({}));
  const bits = new Uint32Array(1);
  const float = new Float32Array(bits.buffer);
  Object.entries(columns).forEach(([name, droppedBits], column) => {
    let sum = 0;
    nights.forEach((night, i) => {
      let step = 0;
      for (let plane = planes - 1; plane >= 0; plane--) {
        step = step * 256 + bytes[(column * planes + plane) * count + i];
      }
      sum += step % 2 ? -(step + 1) / 2 : step / 2;
      bits[0] = sum << droppedBits;
      night[name] = droppedBits === null ? sum : Number.isFinite(float[0]) ? float[0] : null;
    });
  });
  for (const night of nights) {
    night.run = data.runs[night.run];
    night.at = night.run.started_at + 60 * night.minute;
    night.build = data.builds[night.build];
    night.state = states[night.state];
  }
  return nights;
}

/** A run's results, samples and environments, or null if this page cannot get them. */
async function detailsOf(run) {
  if (!run.details && data.served) {
    const response = await fetch(`run?id=${encodeURIComponent(run.id)}`);
    if (response.ok) run.details = await response.text();
  }
  return run.details ? unpack(run.details).json() : null;
}

/** A series' result on a night, or null. */
async function resultOf(series, run) {
  const details = run && (await detailsOf(run));
  const result = details?.results.find(
    (each) => each.series_id === series.id && each.kind === run.kind,
  );
  return result ? { ...result, environment: details.environments[result.environment_id] } : null;
}

let plotlyLoaded;
function loadPlotly() {
  plotlyLoaded ??= unpack(packed("plotly"))
    .text()
    .then((source) => {
      document.head.append(h("script", {}, source));
    });
  return plotlyLoaded;
}
