// One connector: its health and actions, over one of its tabs.

import { mayChange } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { shortClass } from "../lib/format.js";
import { onOverview } from "../lib/overview.js";
import { connectorLink } from "../lib/router.js";
import { HEALTHS, badge, problem } from "../lib/widgets.js";
import { connectorActions } from "./actions.js";
import { configTab } from "./config.js";
import { historyTab } from "./history.js";
import { lagTab } from "./lag.js";
import { lettersTab } from "./letters.js";
import { logsTab } from "./logs.js";
import { statusTab } from "./status.js";

const TABS = [
  { part: "status", title: "Status", build: statusTab },
  { part: "lag", title: "Lag", build: lagTab },
  { part: "dead-letters", title: "Dead letters", build: lettersTab, showsRecords: true },
  { part: "logs", title: "Logs", build: logsTab },
  { part: "config", title: "Config", build: configTab },
  { part: "history", title: "History", build: historyTab },
];

export function connectorPage(name, part, signal) {
  const tabs = TABS.filter((tab) => mayChange() || !tab.showsRecords);
  const current = tabs.find((tab) => tab.part === part) ?? tabs[0];
  const facts = h("div", { class: "facts", role: "status" });
  const actions = h("div", { class: "actions" });
  const trouble = h("div");

  onOverview(({ connectors }) => {
    const row = connectors.find((each) => each.name === name);
    const kind = row && h("span", { class: "muted", title: row.class }, shortClass(row.class));
    patch(facts, row && [badge(row.health), kind]);
    patch(actions, row && mayChange() && connectorActions(row));
    patch(trouble, row?.problem && problem(row.problem, HEALTHS[row.health]));
  }, signal);

  const entry = (tab) =>
    h(
      "a",
      { href: connectorLink(name, tab.part), "aria-current": tab === current && "page" },
      tab.title,
    );
  return [
    h("div", { class: "page-head" }, h("h1", null, name), facts, actions),
    trouble,
    h("nav", { class: "tabs", "aria-label": "Connector" }, tabs.map(entry)),
    current.build(name, signal),
  ];
}
