// Modal dialogs. The browser returns the focus when one closes.

import { h } from "./dom.js";
import { button, problem } from "./widgets.js";

const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex='0']";
let opened = 0;

/**
 * Resolves to what `run` returns, or to null if the dialog is closed first. An error from `run`
 * shows in the dialog, which stays open. With no `confirm`, it only informs.
 */
export function ask({ title, body, confirm, run, danger = false, wide = false }) {
  const id = `dialog-${++opened}`;
  const failure = h("div", { role: "alert" });
  const cancel = button(confirm ? "Cancel" : "Close", () => dialog.close());
  const submit = confirm && h("button", { class: danger ? "danger" : "primary" }, confirm);
  const content = h("div", { class: "stack dialog-body" }, body, failure);
  const form = h("form", null, h("h2", { id }, title), content, h("footer", null, cancel, submit));
  const dialog = h("dialog", { "aria-labelledby": id, class: wide && "wide" }, form);
  const closed = new Promise((resolve) => (dialog.onclose = resolve));
  let running = null;
  let outcome = null;

  async function attempt() {
    failure.replaceChildren();
    submit.ariaBusy = "true";
    try {
      outcome = await run();
      dialog.close();
    } catch (error) {
      if (!dialog.open) throw error;
      failure.replaceChildren(problem(error.message));
      failure.scrollIntoView({ block: "nearest" });
    } finally {
      submit.ariaBusy = null;
    }
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    if (confirm) running ??= attempt().finally(() => (running = null));
  };
  form.oninput = () => failure.replaceChildren();
  dialog.onkeydown = trapFocus;
  document.body.append(dialog);
  dialog.showModal();
  if (content.scrollHeight > content.clientHeight) content.tabIndex = 0;
  (content.querySelector("input, select, textarea") ?? cancel).focus();
  // Closing does not call back a request that is on its way, so its outcome is still told.
  return closed.then(async () => {
    dialog.remove();
    await running;
    return outcome;
  });
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

function trapFocus(event) {
  if (event.key !== "Tab") return;
  const stops = [...event.currentTarget.querySelectorAll(FOCUSABLE)].filter((each) =>
    each.checkVisibility(),
  );
  if (event.shiftKey) stops.reverse();
  if (document.activeElement === stops.at(-1)) {
    event.preventDefault();
    stops[0].focus();
  }
}
