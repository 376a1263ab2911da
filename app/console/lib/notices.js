// What came of an action, in a live region.

import { h } from "./dom.js";
import { refreshAll } from "./poll.js";
import { button } from "./widgets.js";

const SHOWN_MS = 6000;
const MOST_SHOWN = 3;

/** A notice of any other tone stays until it is dismissed. */
export function notify(text, tone = "good") {
  const notices = document.getElementById("notices");
  const dismiss = button("×", () => notice.remove(), { "aria-label": "Dismiss", class: "quiet" });
  const notice = h("div", { class: `notice ${tone}` }, h("p", null, text), dismiss);
  notices.append(notice);
  if (notices.children.length > MOST_SHOWN) notices.firstChild.remove();
  if (tone === "good") setTimeout(() => notice.remove(), SHOWN_MS);
}

/** A handler that runs `work` once at a time, and tells of its failure or what it returns. */
export const action = (work) => async (event) => {
  const control = event.currentTarget;
  if (control.isBusy) return;
  control.isBusy = true;
  // Not `disabled`, which would drop the focus.
  control.ariaBusy = "true";
  try {
    const outcome = await work();
    if (outcome) notify(outcome);
  } catch (error) {
    notify(error.message, "bad");
  } finally {
    control.isBusy = false;
    control.ariaBusy = null;
    refreshAll();
  }
};
