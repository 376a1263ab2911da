// Charts of throughput and lag. The plot stretches, so its labels are HTML beside it.

import { h, svg } from "./dom.js";
import { bytes, clock, count, duration } from "./format.js";

const SIZE = 100;
const GAP_STEPS = 3;
const CHARTS = [
  { title: "Records per second", field: "records_per_second", format: count },
  { title: "Bytes per second", field: "bytes_per_second", format: bytes, base: 1024 },
  { title: "Lag in records", field: "lag_records", format: count, kind: "lag" },
  { title: "Lag in time", field: "lag_seconds", format: duration, kind: "lag", base: 60 },
];

export const charts = (series) =>
  h(
    "div",
    { class: "charts" },
    CHARTS.map((each) => chart(each, series)),
  );

/** A round number of the unit that `most` is shown in. */
function ceiling(most, base = 1000) {
  if (most <= 1) return 1;
  const unit = base ** Math.floor(Math.log(most) / Math.log(base));
  const power = 10 ** Math.floor(Math.log10(most / unit)) * unit;
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= most) * power;
}

/** Stretches of known points. A gap is drawn as a gap, never as zero. */
function stretches(points, field, step) {
  const found = [];
  let last = null;
  for (const point of points) {
    if (point[field] != null) {
      if (last?.[field] == null || point.time - last.time > GAP_STEPS * step) found.push([]);
      found.at(-1).push(point);
    }
    last = point;
  }
  return found;
}

function chart({ title, field, format, base, kind = "" }, { time, points, step_seconds: step }) {
  const runs = stretches(points, field, step);
  const known = runs.flat();
  const [start, end] = [points[0]?.time, points.at(-1)?.time];
  const most = Math.max(0, ...known.map((point) => point[field]));
  const top = ceiling(most, base);
  const x = (point) => (((point.time - start) / (end - start || 1)) * SIZE).toFixed(2);
  const y = (point) => (SIZE - (point[field] / top) * SIZE).toFixed(2);
  const line = (run) => `M${run.map((point) => `${x(point)},${y(point)}`).join("L")}h0`;
  const area = (run) => `${line(run)}V${SIZE}H${x(run[0])}Z`;
  const now = format(time - end <= GAP_STEPS * step ? points.at(-1)[field] : null);

  function read(event, text) {
    event.currentTarget.closest("figure").querySelector(".reading").textContent = text;
  }

  function onpointermove(event) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    const at = start + ((event.clientX - left) / width) * (end - start);
    const point = points.find((each) => each.time >= at - step / 2);
    if (point) read(event, `${format(point[field])} at ${clock(point.time)}`);
  }

  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${SIZE} ${SIZE}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": known.length ? `${title}: now ${now}, at most ${format(most)}` : "No data yet",
      onpointermove,
      onpointerleave: (event) => read(event, now),
    },
    svg("path", { class: "grid", d: [0, SIZE / 2, SIZE].map((at) => `M0,${at}H${SIZE}`).join("") }),
    svg("path", { class: "area", d: runs.map(area).join("") }),
    svg("path", { class: "line", d: runs.map(line).join("") }),
  );
  const axis = (name, labels) =>
    h(
      "div",
      { class: name, "aria-hidden": "true" },
      labels.map((text) => h("span", null, text)),
    );
  return h(
    "figure",
    { class: `chart ${kind}` },
    h("figcaption", null, h("span", null, title), h("strong", { class: "reading" }, now)),
    axis("y", known.length ? [format(top), "0"] : []),
    plot,
    axis("x", known.length ? [clock(start), clock(end)] : ["No data yet"]),
  );
}
