// A connector's config, and its rate limit.

import { call, connectorPath, mayChange } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { action } from "../lib/notices.js";
import { button, code, figures, labelled, panel, table } from "../lib/widgets.js";

const LIMITS = [
  ["Records per second", "tailrace.rate.limit.records"],
  ["Bytes per second", "tailrace.rate.limit.bytes"],
];
const COLUMNS = [
  { title: "Key", kind: "lead", cell: ([key]) => code(key) },
  { title: "Value", kind: "long value", cell: ([, value]) => code(value) },
];

export function configTab(name, signal) {
  const draw = (config) => [
    panel(
      "Rate limit",
      figures(LIMITS.map(([title, key]) => [title, config[key] || "No limit"])),
      mayChange() &&
        button(
          "Change limit…",
          action(() => changeLimit(name, config)),
        ),
    ),
    panel(
      "Config",
      table(COLUMNS, Object.entries(config).sort(), ([key]) => key),
    ),
  ];
  return live(connectorPath(name, "/config"), draw, signal);
}

function changeLimit(name, config) {
  const inputs = LIMITS.map(([, key]) =>
    h("input", { value: config[key], placeholder: "No limit" }),
  );
  return ask({
    title: "Rate limit",
    body: [
      h("p", null, "For the whole connector. Leave a field empty for no limit."),
      LIMITS.map(([title], at) => labelled(title, inputs[at])),
    ],
    confirm: "Save",
    async run() {
      const changes = LIMITS.map(([, key], at) => [key, inputs[at].value.trim() || null]).filter(
        ([key, value]) => value !== (config[key] ?? null),
      );
      await call("PATCH", connectorPath(name, "/config"), Object.fromEntries(changes));
      return "Saved the rate limit.";
    },
  });
}
