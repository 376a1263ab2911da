// Actions on many connectors at once.

import { call } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { notify } from "../lib/notices.js";

const VERBS = {
  pause: ["Pause", "Paused"],
  resume: ["Resume", "Resumed"],
  stop: ["Stop", "Stopped"],
  "restart-failed": ["Restart the failed tasks of", "Restarted the failed tasks of"],
};
const STOPPED_STAY = "A stopped connector is resumed only from its own page.";
const MOST_ERRORS_SHOWN = 3;

/** `choice` is `{names}` or `{all: true}`. Only those that a dry run has shown are changed. */
export async function actOnMany(action, choice) {
  const [verb, done] = VERBS[action];
  const send = async (body) =>
    (await call("POST", "connector-actions", { action, ...body })).results;
  const planned = await send({ ...choice, dry_run: true });
  const names = changedIn(planned);
  if (!names.length) return tellErrors(planned) ? null : unneeded(action);
  return ask({
    title: `${verb} ${plural(names.length, "connector")}?`,
    body: [
      h(
        "ul",
        { class: "names" },
        names.map((name) => h("li", null, name)),
      ),
      action === "stop" && h("p", { class: "muted" }, STOPPED_STAY),
    ],
    confirm: verb.split(" ")[0],
    async run() {
      const results = await send({ names });
      tellErrors([...planned, ...results]);
      return `${done} ${plural(changedIn(results).length, "connector")}.`;
    },
  });
}

const unneeded = (action) =>
  action === "restart-failed" ? "No task has failed." : `Nothing needs that. ${STOPPED_STAY}`;

const changedIn = (results) => results.filter((each) => each.changed).map((each) => each.name);

function tellErrors(results) {
  const errors = results.filter((each) => each.error).map((each) => `${each.name}: ${each.error}`);
  const headline = `${plural(errors.length, "connector")} could not be changed.`;
  if (errors.length) notify([headline, ...errors.slice(0, MOST_ERRORS_SHOWN)].join("\n"), "bad");
  return errors.length > 0;
}
