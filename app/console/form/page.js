// The form that creates or edits a connector.

import { connectorPath, get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { action } from "../lib/notices.js";
import { connectorLink, go, link } from "../lib/router.js";
import { badge, button, empty, pageHead, problem } from "../lib/widgets.js";
import { addKey, pasteConfig } from "./additions.js";
import { CLASS, Draft } from "./draft.js";
import { Fields } from "./fields.js";
import { addFile } from "./files.js";
import { save } from "./save.js";
import { preview, tryConnections } from "./trials.js";

export const createPage = (plugin, signal) =>
  form("New connector", link(), new Draft({ config: { [CLASS]: plugin } }, signal), signal);

export function editPage(name, signal) {
  const title = `Edit ${name}`;
  const page = h("div", null, pageHead(title), empty("Loading…"));
  get(connectorPath(name, "/edit"), { signal }).then(
    (stored) =>
      page.replaceChildren(form(title, connectorLink(name), new Draft(stored, signal), signal)),
    (error) => page.lastChild.replaceWith(problem(error.message)),
  );
  return page;
}

function standing({ isChecking, failure, verdict }) {
  if (isChecking) return badge("checking…", "busy");
  if (failure) return h("span", { class: "error" }, failure);
  const errors = verdict.error_count;
  return errors ? badge(`${plural(errors, "key")} to fix`, "warn") : badge("valid", "good");
}

function form(title, back, draft, signal) {
  const fields = new Fields(draft);
  const state = h("div", { role: "status", "aria-label": "Validation" }, standing(draft));
  let isSettled = false;

  const ifValid = (work) =>
    action(async () => {
      await draft.validate();
      if (draft.failure) throw new Error(draft.failure);
      return draft.verdict?.error_count ? fields.showErrors() : work(draft);
    });

  async function saveAndLeave() {
    const outcome = await save(draft);
    isSettled = Boolean(outcome);
    if (outcome && !signal.aborted) go(connectorLink(draft.name));
    return outcome;
  }

  function holdIfUnsaved(event) {
    if (draft.changes.length && !isSettled) event.preventDefault();
  }

  addEventListener("beforeunload", holdIfUnsaved, { signal });
  addEventListener("before-leave", holdIfUnsaved, { signal });
  draft.addEventListener("change", () => patch(state, standing(draft)));
  draft.validate();

  const head = pageHead(
    title,
    button(
      "Paste a config…",
      action(() => pasteConfig(draft)),
    ),
    button(
      "Add a PEM or schema file…",
      action(() => addFile(draft)),
    ),
    button(
      "Add a key…",
      action(() => addKey(draft, fields)),
    ),
  );
  const actions = h(
    "div",
    { class: "actions" },
    h("a", { class: "button quiet", href: back, onclick: () => void (isSettled = true) }, "Cancel"),
    button("Try connections", ifValid(tryConnections)),
    button("Preview records", ifValid(preview)),
    button("Review and save…", ifValid(saveAndLeave), { class: "primary" }),
  );
  return h(
    "div",
    { class: "stack form" },
    head,
    fields.elements,
    h("footer", null, state, actions),
  );
}
