// Earlier configs, and going back to one.

import { call, connectorPath, mayChange } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { action } from "../lib/notices.js";
import { badge, button, diff, empty, panel, problem } from "../lib/widgets.js";

const RELOAD_MS = 15_000;

export function historyTab(name, signal) {
  const entry = ({ revision, time, current, changes }) =>
    panel(
      `Revision ${revision}`,
      diff(changes),
      time != null && h("span", { class: "muted" }, moment(time)),
      current
        ? badge("current", "good")
        : mayChange() &&
            button(
              "Roll back to this…",
              action(() => rollBack(name, revision)),
            ),
    );
  const draw = ({ revisions }) =>
    revisions.length ? revisions.map(entry) : empty("No history yet.");
  return live(connectorPath(name, "/history"), draw, signal, RELOAD_MS);
}

async function rollBack(name, revision) {
  const send = (search) => call("POST", connectorPath(name, `/rollback${search}`), { revision });
  const { changes, notes } = await send("?dryRun=true");
  return ask({
    title: `Roll back to revision ${revision}?`,
    body: [diff(changes), notes.map((note) => problem(note, "idle"))],
    confirm: changes.length > 0 && "Roll back",
    wide: true,
    run: () => send("").then(() => `Rolled back to revision ${revision}.`),
  });
}
