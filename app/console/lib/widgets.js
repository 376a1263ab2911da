// The pieces that pages share.

import { h } from "./dom.js";

/** From the worst to the most restful, with the tone of each. */
export const HEALTHS = {
  failed: "bad",
  held: "bad",
  retrying: "warn",
  "at-risk": "warn",
  starting: "busy",
  running: "good",
  paused: "idle",
  stopped: "idle",
};

export const badge = (text, tone = HEALTHS[text] ?? "idle") =>
  h("span", { class: `badge ${tone}` }, text.replace(/[-_]/g, " "));

export const button = (label, onclick, properties) =>
  h("button", { type: "button", key: label, onclick, ...properties }, label);

export const empty = (...text) => h("p", { class: "empty", key: "empty" }, text);

export const problem = (text, tone = "bad") =>
  h("p", { class: `callout ${tone}`, key: "problem" }, text);

export const code = (text) => h("code", null, text);

export const block = (text, label) => h("pre", { tabindex: 0, "aria-label": label }, text);

export const labelled = (label, control) =>
  h("label", { class: "labelled" }, h("span", null, label), control);

export const pageHead = (title, ...actions) =>
  h("div", { class: "page-head" }, h("h1", null, title), h("div", { class: "actions" }, actions));

export function panel(title, body, ...actions) {
  const head = h("header", null, h("h2", null, title), h("div", { class: "actions" }, actions));
  return h("section", { class: "panel", key: title, "aria-label": title }, head, body);
}

export function figures(pairs) {
  const figure = ([name, value, tone]) =>
    h("div", { class: tone }, h("dt", null, name), h("dd", null, value));
  return h("dl", { class: "figures" }, pairs.map(figure));
}

/** A column is `{title, cell, kind}`, and may be false. A narrow screen shows rows as cards. */
export function table(columns, rows, keyOf = () => null) {
  const shown = columns.filter(Boolean);
  const heading = ({ title, head, kind }) => h("th", { scope: "col", class: kind }, head ?? title);
  const cells = (row) =>
    shown.map(({ title, cell, kind }) => h("td", { class: kind, "data-title": title }, cell(row)));
  return h(
    "table",
    null,
    h("thead", null, h("tr", null, shown.map(heading))),
    h(
      "tbody",
      null,
      rows.map((row) => h("tr", { key: keyOf(row) }, cells(row))),
    ),
  );
}

/** The columns of a row that is about one partition. */
export const PARTITION = [
  { title: "Topic", kind: "lead", cell: (row) => row.topic },
  { title: "Partition", kind: "number", cell: (row) => row.partition },
];

/** Changes of a config, each `{key, old, new}`. */
export function diff(changes) {
  const line = (tag, sign, key, value) => value != null && h(tag, null, `${sign} ${key}=${value}`);
  const lines = changes.map((each) => [
    line("del", "−", each.key, each.old),
    line("ins", "+", each.key, each.new),
  ]);
  return changes.length ? h("div", { class: "diff" }, lines) : empty("No key changes.");
}

/** What a dry run says of a config. */
export const review = ({ changes, warnings = [], notes = [] }) => [
  diff(changes),
  warnings.map((text) => problem(text, "warn")),
  notes.map((text) => problem(text, "idle")),
];
