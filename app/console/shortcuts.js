// Keys that work anywhere but in a field or a dialog.

import { ask } from "./lib/dialog.js";
import { h } from "./lib/dom.js";

const press = (name) => () => document.querySelector(`[data-shortcut="${name}"]`)?.click();
const currentRow = () => document.activeElement.closest(".connectors tbody tr");

function step(direction) {
  const row = currentRow();
  const next = row ? row[direction] : document.querySelector(".connectors tbody tr");
  next?.querySelector("a").focus();
}

const SHORTCUTS = {
  "/": ["Search", () => document.querySelector("input[type=search]")?.focus()],
  j: ["Next connector in the list", () => step("nextElementSibling")],
  k: ["Previous connector", () => step("previousElementSibling")],
  x: ["Select that connector", () => currentRow()?.querySelector("input")?.click()],
  c: ["Go to the connectors", press("connectors")],
  w: ["Go to the workers", press("workers")],
  n: ["New connector, from the list", press("new")],
  e: ["Edit this connector", press("edit")],
  "?": ["Show this list", showShortcuts],
};

export function showShortcuts() {
  const rows = Object.entries(SHORTCUTS).map(([key, [meaning]]) => [
    h("dt", null, h("kbd", null, key)),
    h("dd", null, meaning),
  ]);
  ask({ title: "Keyboard shortcuts", body: h("dl", { class: "shortcuts" }, rows) });
}

export function onShortcut(event) {
  const isTaken = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
  if (isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!Object.hasOwn(SHORTCUTS, event.key)) return;
  event.preventDefault();
  SHORTCUTS[event.key][1]();
}
