// Earlier configs, and going back to one.

import { call, connectorPath, mayChange } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h, patch } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { action } from "../lib/notices.js";
import { badge, button, diff, empty, panel, review } from "../lib/widgets.js";

const RELOAD_MS = 15_000;
const OLD_SECRETS = "--old-secrets";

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
  const oldSecrets = h("input", { type: "checkbox", onchange: action(plan) });
  const shown = h("div", { class: "stack" });
  let planned;

  const send = (search, old_secrets) =>
    call("POST", connectorPath(name, `/rollback${search}`), { revision, old_secrets });

  async function plan() {
    const old = oldSecrets.checked;
    const reply = await send("?dryRun=true", old);
    if (old !== oldSecrets.checked) return;
    planned = { ...reply, old };
    patch(shown, review(reply));
  }

  await plan();
  const keepsSecrets = planned.notes.some((note) => note.includes(OLD_SECRETS));
  const offer = `Also bring back the secrets that were replaced (${OLD_SECRETS})`;
  return ask({
    title: `Roll back to revision ${revision}?`,
    body: [shown, keepsSecrets && h("label", { class: "inline" }, oldSecrets, offer)],
    confirm: (planned.changes.length > 0 || keepsSecrets) && "Roll back",
    wide: true,
    async run() {
      const agreed = JSON.stringify([planned.old, planned.changes]);
      await plan();
      if (JSON.stringify([planned.old, planned.changes]) !== agreed)
        throw new Error("The difference has changed meanwhile. Look again, and confirm it.");
      if (!planned.changes.length) throw new Error("That would change nothing.");
      await send("", planned.old);
      return `Rolled back to revision ${revision}.`;
    },
  });
}
