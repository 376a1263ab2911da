// The cluster's overview, which every page shares, and the banner that says when it is stale.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { clock } from "./format.js";
import { poll } from "./poll.js";

const ANSWER_SECONDS = 8;
const updates = new EventTarget();
let latest = null;

export function followOverview(signal) {
  let answeredAt = null;
  latest = null;
  signal.addEventListener("abort", () => showBanner(null));

  async function step() {
    try {
      latest = await get("overview", { signal, seconds: ANSWER_SECONDS });
    } catch (error) {
      const age = answeredAt && `What you see is from ${clock(answeredAt)}. Trying again.`;
      if (!signal.aborted) showBanner(error.message, age);
      return;
    }
    answeredAt = Date.now() / 1000;
    const { stale, note } = latest;
    showBanner(stale && `Stale since ${clock(stale.since)}:`, stale?.reason ?? note);
    updates.dispatchEvent(new Event("update"));
  }

  poll(step, signal);
}

/** Call `draw` with the overview as it is known now, and with each later one. */
export function onOverview(draw, signal) {
  updates.addEventListener("update", () => draw(latest), { signal });
  if (latest) draw(latest);
}

function showBanner(headline, detail) {
  document.body.classList.toggle("stale", Boolean(headline));
  const banner = (headline || detail) && h("p", null, h("strong", null, headline), " ", detail);
  patch(document.getElementById("banner"), banner);
}
