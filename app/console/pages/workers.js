// The live workers, with their versions and memory.

import { h, patch } from "../lib/dom.js";
import { UNKNOWN, bytes, exact } from "../lib/format.js";
import { onOverview } from "../lib/overview.js";
import { empty, pageHead, problem, table } from "../lib/widgets.js";

function memory({ memory_used_bytes: used, memory_limit_bytes: limit }) {
  if (used == null || !limit) return UNKNOWN;
  const meter = h("meter", { value: used, max: limit, high: limit * 0.9, "aria-hidden": "true" });
  return [meter, ` ${bytes(used)} of ${bytes(limit)}`];
}

const COLUMNS = [
  { title: "Worker", kind: "lead", cell: (worker) => worker.id },
  { title: "Version", cell: (worker) => worker.version ?? "unknown" },
  { title: "Tasks", kind: "number", cell: (worker) => exact(worker.tasks) },
  { title: "Memory for records", kind: "long", cell: memory },
];

export function workersPage(signal) {
  const body = h("div", { class: "stack" }, empty("Loading…"));
  onOverview(({ workers }) => {
    const isMixed = new Set(workers.map((worker) => worker.version)).size > 1;
    patch(
      body,
      isMixed && problem("The workers do not all report the same version.", "warn"),
      h(
        "div",
        { class: "panel" },
        table(COLUMNS, workers, (worker) => worker.id),
      ),
    );
  }, signal);
  return [pageHead("Workers"), body];
}
