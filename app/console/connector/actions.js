// What can be done to a whole connector.

import { call, connectorPath } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { action } from "../lib/notices.js";
import { connectorLink, go, link } from "../lib/router.js";
import { button, labelled } from "../lib/widgets.js";
import { skip } from "./repairs.js";

/** A button that makes one call about a connector. */
export function order(name, label, method, rest, done, properties) {
  const send = () => call(method, connectorPath(name, rest)).then(() => done);
  return button(label, action(send), properties);
}

export function connectorActions({ name, state, health, tasks }) {
  const restart = "/restart?includeTasks=true";
  const isRunning = state === "RUNNING";
  const isStopped = state === "STOPPED";
  const mayBeStuck = ["failed", "held", "retrying"].includes(health);
  // One button for both, so that it keeps the focus.
  const toggle = { key: "toggle" };
  return [
    tasks.failed > 0 &&
      order(
        name,
        "Restart failed",
        "POST",
        `${restart}&onlyFailed=true`,
        "Restarting the failed tasks.",
      ),
    mayBeStuck &&
      button(
        "Skip record…",
        action(() => skip(name)),
      ),
    isRunning
      ? order(name, "Pause", "PUT", "/pause", `Paused ${name}.`, toggle)
      : order(name, "Resume", "PUT", "/resume", `Resumed ${name}.`, toggle),
    !isStopped && order(name, "Stop", "PUT", "/stop", `Stopped ${name}.`),
    !isStopped && order(name, "Restart", "POST", restart, `Restarting ${name}.`),
    h("a", { class: "button", href: connectorLink(name, "edit"), "data-shortcut": "edit" }, "Edit"),
    button(
      "Delete…",
      action(() => remove(name)),
      { class: "risky" },
    ),
  ];
}

function remove(name) {
  const typed = h("input", { autocomplete: "off", spellcheck: "false" });
  const effect =
    "Its config is lost. Its positions stay, so one of the same name goes on from them.";
  return ask({
    title: `Delete ${name}?`,
    body: [h("p", null, effect), labelled("Type its name to confirm", typed)],
    confirm: "Delete",
    danger: true,
    async run() {
      if (typed.value.trim() !== name) throw new Error("That is not the connector's name.");
      await call("DELETE", connectorPath(name));
      go(link());
      return `Deleted ${name}.`;
    },
  });
}
