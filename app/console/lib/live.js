// A part of a page that follows a route of the API.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { poll } from "./poll.js";
import { empty, problem } from "./widgets.js";

/** While calls fail, the last reply stays in view, under the reason. */
export function live(path, draw, signal, ms) {
  const part = h("div", { class: "stack" }, empty("Loading…"));
  let reply = null;

  async function step() {
    let failure = null;
    try {
      reply = await get(path, { signal });
    } catch (error) {
      // The banner tells of a worker that does not answer.
      if (error.status || !reply) failure = error.message;
    }
    if (!signal.aborted) patch(part, failure && problem(failure), reply && draw(reply));
  }

  poll(step, signal, ms);
  return part;
}
