// Signing in, the top bar, and showing the page that the address names.

import { connectorPage } from "./connector/page.js";
import { choicePage } from "./form/choice.js";
import { createPage, editPage } from "./form/page.js";
import { closeSession, mayChange, openSession, session } from "./lib/api.js";
import { ask, closeDialogs } from "./lib/dialog.js";
import { h, patch } from "./lib/dom.js";
import { followOverview } from "./lib/overview.js";
import { link, place } from "./lib/router.js";
import { badge, button, empty, pageHead } from "./lib/widgets.js";
import { listPage } from "./pages/list.js";
import { signInPage } from "./pages/sign-in.js";
import { workersPage } from "./pages/workers.js";
import { onShortcut, showShortcuts } from "./shortcuts.js";

const main = document.getElementById("page");
let signedIn = new AbortController();
let visit = new AbortController();

const message = (title, text) => [pageHead(title), empty(text)];

function pageAt({ segments, parameters }, signal) {
  const [section, name, part] = segments ?? ["malformed"];
  const isEdit = section === "connectors" && part === "edit";
  if ((isEdit || section === "new") && !mayChange()) {
    return message("Read-only", "This token cannot change connectors.");
  }
  if (isEdit) return editPage(name, signal);
  if (section === "new") return name ? createPage(name, signal) : choicePage(signal);
  if (section === "workers") return workersPage(signal);
  if (section === "connectors" && name) return connectorPage(name, part, signal);
  if (!section || section === "connectors") return listPage(parameters, signal);
  return message("No such page", "The address names nothing in this console.");
}

function show(build) {
  visit.abort();
  visit = new AbortController();
  closeDialogs();
  drawTop();
  const wasOnTabs = document.activeElement.closest(".tabs");
  main.replaceChildren(h("div", { class: "stack" }, build(visit.signal)));
  document.title = `${main.querySelector("h1").textContent} · Tailrace`;
  const tab = wasOnTabs && main.querySelector(".tabs [aria-current]");
  (tab || main.querySelector("[autofocus]") || main).focus({ preventScroll: true });
  if (!tab) scrollTo(0, 0);
}

function navigate() {
  if (session.access !== "none") show((signal) => pageAt(place(), signal));
}

function drawTop() {
  const here = place().segments?.[0] === "workers" ? "workers" : "connectors";
  const entry = (label, name, href) =>
    h("a", { href, "data-shortcut": name, "aria-current": here === name && "page" }, label);
  const logo = h("img", { src: "icon.svg", alt: "", width: 22, height: 22 });
  const entries = [
    entry("Connectors", "connectors", link()),
    entry("Workers", "workers", link("workers")),
  ];
  patch(
    document.getElementById("top"),
    h("span", { class: "brand" }, logo, h("span", null, "Tailrace")),
    session.access !== "none" && [
      h("nav", { "aria-label": "Main" }, entries),
      !mayChange() && badge("read-only", "busy"),
      h("span", { class: "muted wide-only", key: "version" }, session.version),
      button("Shortcuts", showShortcuts, { class: "quiet wide-only" }),
      session.needs_token && button("Sign out", () => leave(), { class: "quiet" }),
    ],
  );
}

function enter() {
  signedIn = new AbortController();
  followOverview(signedIn.signal);
  navigate();
}

function leave(reason) {
  closeSession();
  signedIn.abort();
  document.getElementById("notices").replaceChildren();
  show(() => signInPage(enter, reason));
}

async function onAddress({ oldURL, newURL }) {
  if (!dispatchEvent(new Event("before-leave", { cancelable: true }))) {
    history.pushState(null, "", oldURL);
    const question = { title: "Discard your changes?", confirm: "Discard", danger: true };
    if (!(await ask({ ...question, run: () => true }))) return;
    history.replaceState(null, "", newURL);
  }
  navigate();
}

addEventListener("hashchange", onAddress);
addEventListener("keydown", onShortcut);
addEventListener("token-refused", () => {
  if (session.access !== "none") leave("The worker no longer accepts your token.");
});

try {
  if (await openSession()) enter();
  else leave();
} catch (error) {
  show(() => message("Cannot start", `${error.message} Reload to try again.`));
}
