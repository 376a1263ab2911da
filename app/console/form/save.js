// Showing what a draft would change, and storing it.

import { call, connectorPath, get } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { diff, labelled, problem, review } from "../lib/widgets.js";

const STATES = { RUNNING: "Running", PAUSED: "Paused", STOPPED: "Stopped" };
const CHANGED = Symbol("changed meanwhile");

const dryRun = ({ name, config }) =>
  call("PUT", connectorPath(name, "/config?dryRun=true"), config);

/** Resolves to a message once the draft is stored, and else to null. */
export const save = (draft) => (draft.isNew ? create(draft) : update(draft));

async function create(draft) {
  const { name, config } = draft;
  const planned = await dryRun(draft);
  if (planned.action !== "create") throw new Error(`A connector named ${name} exists already.`);
  const state = h(
    "select",
    null,
    Object.entries(STATES).map(([value, text]) => h("option", { value }, text)),
  );
  return ask({
    title: `Create ${name}?`,
    body: [review(planned), labelled("Start it as", state)],
    confirm: "Create",
    wide: true,
    async run() {
      await call("POST", "connectors", { name, config, initial_state: state.value });
      return `Created ${name}.`;
    },
  });
}

async function update(draft) {
  const path = connectorPath(draft.name, "/edit");
  const latest = await get(path);
  if (latest.revision !== draft.revision && !(await takeIn(draft, latest))) return null;
  const { name, config, revision } = draft;
  const planned = await dryRun(draft);
  const outcome = await ask({
    title: `Save ${name}?`,
    body: review(planned),
    confirm: planned.changes.length > 0 && "Save",
    wide: true,
    async run() {
      try {
        await call("PUT", path, { revision, config });
        return `Saved ${name}.`;
      } catch (error) {
        if (error.status === 409 && (await get(path)).revision !== revision) return CHANGED;
        throw error;
      }
    },
  });
  return outcome === CHANGED ? update(draft) : outcome;
}

/** Show what someone else has changed. If the user agrees, the draft goes on top of it. */
function takeIn(draft, latest) {
  const theirs = draft.changesIn(latest.config);
  const clashes = theirs
    .map(({ key }) => key)
    .filter((key) => draft.changes.some((own) => own.key === key));
  return ask({
    title: `${draft.name} was changed while you edited it`,
    body: [
      theirs.length ? diff(theirs) : h("p", null, "The change was to a secret, or was undone."),
      clashes.length > 0 &&
        problem(`Your values would replace these: ${clashes.join(", ")}.`, "warn"),
      h("p", null, "Nothing is saved yet. The keys that you did not change keep their new values."),
    ],
    confirm: "Put my changes on top",
    wide: true,
    run() {
      draft.rebase(latest);
      return true;
    },
  });
}
