// Lag by partition, the worst first.

import { connectorPath } from "../lib/api.js";
import { duration, exact, plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { PARTITION, empty, panel, table } from "../lib/widgets.js";

// Each call reads from the brokers.
const MEASURE_MS = 15_000;
const MOST_SHOWN = 500;

function timeLeft({ retention_left_seconds: left, retention_limit: limit }) {
  if (left != null) return `${duration(left)} (${limit})`;
  return limit === "none" ? "no limit" : limit;
}

const COLUMNS = [
  ...PARTITION,
  { title: "Position", kind: "number", cell: (row) => exact(row.position) },
  { title: "End", kind: "number", cell: (row) => exact(row.end) },
  { title: "Lag", kind: "number", cell: (row) => exact(row.records) },
  { title: "Lag time", kind: "number", cell: (row) => duration(row.seconds) },
  { title: "Retention left", kind: "number", cell: timeLeft },
  { title: "Note", kind: "long", cell: (row) => row.note },
];

function draw({ partitions }) {
  const shown = partitions.slice(0, MOST_SHOWN);
  const more = partitions.length - shown.length;
  return panel("Lag by partition", [
    shown.length
      ? table(COLUMNS, shown, (row) => `${row.topic} ${row.partition}`)
      : empty("No topic matches yet."),
    more > 0 && empty(`And ${plural(more, "partition")} that are better off.`),
  ]);
}

export const lagTab = (name, signal) => live(connectorPath(name, "/lag"), draw, signal, MEASURE_MS);
