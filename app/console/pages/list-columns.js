// What the list shows of a connector.

import { h } from "../lib/dom.js";
import { UNKNOWN, count, duration, shortClass } from "../lib/format.js";
import { connectorLink } from "../lib/router.js";
import { HEALTHS, badge } from "../lib/widgets.js";

const NO_TIME = { none: "safe", lost: "lost" };

/** The figures of a row of the overview, by their titles. */
export const FIGURES = {
  Tasks: ({ tasks }) => (tasks.total ? `${tasks.running}/${tasks.total}` : UNKNOWN),
  "Records/s": (row) => count(row.records_per_second),
  Lag: (row) => count(row.lag_records),
  "Lag time": (row) => duration(row.lag_seconds),
  "Retention left": (row) => NO_TIME[row.retention_limit] ?? duration(row.retention_left_seconds),
  "Commit age": (row) => duration(row.commit_age_seconds),
};

const identity = (row) => [
  h("a", { href: connectorLink(row.name) }, row.name),
  " ",
  h("span", { class: "muted" }, shortClass(row.class)),
  row.problem && h("p", { class: `why ${HEALTHS[row.health]}`, title: row.problem }, row.problem),
];

export const COLUMNS = [
  { title: "Health", kind: "health", cell: (row) => badge(row.health) },
  { title: "Connector", kind: "lead", cell: identity },
  ...Object.entries(FIGURES).map(([title, cell]) => ({ title, cell, kind: "number" })),
];
