// Every connector, the worst first, under the cluster's charts.

import { mayChange } from "../lib/api.js";
import { charts } from "../lib/chart.js";
import { h, patch } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { action } from "../lib/notices.js";
import { onOverview } from "../lib/overview.js";
import { link, remember } from "../lib/router.js";
import { HEALTHS, button, empty, pageHead, table } from "../lib/widgets.js";
import { actOnMany } from "./bulk.js";
import { COLUMNS } from "./list-columns.js";

export function listPage(parameters, signal) {
  const selected = new Set();
  let health = parameters.get("health") ?? "";
  let connectors = null;

  const search = h("input", {
    type: "search",
    "aria-label": "Search connectors",
    placeholder: "Search names, classes and problems",
    value: parameters.get("q"),
    oninput: () => filter(health),
  });
  const chips = h("div", { class: "chips", role: "group", "aria-label": "Filter by health" });
  const tally = h("span", { class: "muted", role: "status" });
  const bulk = h("div", { class: "actions" });
  const rows = h("div", { class: "connectors" }, empty("Loading…"));

  function filter(chosen) {
    health = chosen;
    remember({ q: search.value, health });
    if (connectors) draw();
  }

  function matching() {
    const words = search.value.toLowerCase().split(/\s+/);
    return connectors.filter((row) => {
      const text = `${row.name} ${row.class} ${row.problem ?? ""}`.toLowerCase();
      return (!health || row.health === health) && words.every((word) => text.includes(word));
    });
  }

  function checkbox(label, covered) {
    const names = covered.map((row) => row.name);
    return h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: names.every((name) => selected.has(name)),
      onchange({ target }) {
        for (const name of names) selected[target.checked ? "add" : "delete"](name);
        draw();
      },
    });
  }

  function chip(value, label, number) {
    const properties = { key: value, class: HEALTHS[value], "aria-pressed": `${value === health}` };
    return button([label, " ", h("b", null, number)], () => filter(value), properties);
  }

  function drawChips() {
    const groups = Map.groupBy(connectors, (row) => row.health);
    const kinds = Object.keys(HEALTHS).filter((kind) => groups.has(kind) || kind === health);
    patch(
      chips,
      chip("", "all", connectors.length),
      kinds.map((kind) => chip(kind, kind.replace("-", " "), groups.get(kind)?.length ?? 0)),
    );
  }

  function draw() {
    const shown = matching();
    // An action never reaches a connector that the filters hide.
    const names = shown.map((row) => row.name).filter((name) => selected.has(name));
    const verb = (label) =>
      button(
        label,
        action(() => actOnMany(label.toLowerCase(), { names })),
      );
    const choice = mayChange() && {
      kind: "choice",
      head: checkbox("Select all shown", shown),
      cell: (row) => checkbox(`Select ${row.name}`, [row]),
    };
    const nothing = connectors.length ? "No connector matches." : "There are no connectors yet.";
    drawChips();
    patch(tally, names.length ? `${names.length} selected` : plural(shown.length, "connector"));
    patch(bulk, names.length > 0 && ["Pause", "Resume", "Stop"].map(verb));
    patch(
      rows,
      shown.length ? table([choice, ...COLUMNS], shown, (row) => row.name) : empty(nothing),
    );
  }

  onOverview((overview) => {
    connectors = overview.connectors;
    draw();
  }, signal);

  const actions = mayChange() && [
    button(
      "Restart all failed",
      action(() => actOnMany("restart-failed", { all: true })),
    ),
    h("a", { class: "button primary", href: link("new"), "data-shortcut": "new" }, "New connector"),
  ];
  const toolbar = h("header", { class: "toolbar" }, search, chips, tally, bulk);
  return [
    pageHead("Connectors", actions),
    live("overview/series", charts, signal),
    h("section", { class: "panel" }, toolbar, rows),
  ];
}
