// Asking for the API's token.

import { openSession } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { code, labelled, problem } from "../lib/widgets.js";

export function signInPage(enter, reason) {
  // It has no name, so that no form submission could put it into a URL.
  const token = h("input", { type: "password", required: true, autofocus: true });
  const failure = h("div", { role: "alert" }, reason && problem(reason));

  async function onsubmit(event) {
    event.preventDefault();
    let refusal = "The worker does not accept that token.";
    try {
      if (await openSession(token.value.trim())) return enter();
    } catch (error) {
      refusal = error.message;
    }
    failure.replaceChildren(problem(refusal));
    token.select();
  }

  const help = ["Use the worker's ", code("TAILRACE_API_TOKEN"), ", or its read-only token."];
  return h(
    "form",
    { class: "panel stack sign-in", onsubmit },
    h("h1", null, "Sign in"),
    h("p", { class: "muted" }, help, " It is kept for this tab only."),
    labelled("API token", token),
    failure,
    h("button", { class: "primary" }, "Sign in"),
  );
}
