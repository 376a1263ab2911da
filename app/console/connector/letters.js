// Dead letters, a page at a time, and their replay.

import { call, connectorPath, get, query } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h, patch } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { action } from "../lib/notices.js";
import { PARTITION, badge, button, code, empty, panel, problem, table } from "../lib/widgets.js";

const TONES = { WAITING: "warn", REPLAYED: "good" };
const COLUMNS = [
  ...PARTITION,
  { title: "Offset", kind: "number", cell: (row) => row.offset },
  {
    title: "State",
    kind: "tight",
    cell: (row) => badge(row.state.toLowerCase(), TONES[row.state]),
  },
  { title: "Time", kind: "tight long", cell: (row) => moment(row.timestamp / 1000) },
  { title: "Stage", kind: "tight long", cell: (row) => row.stage },
  { title: "Reason", kind: "long", cell: (row) => row.reason },
];

export function lettersTab(name, signal) {
  const part = h("div", null, empty("Loading…"));
  let withReplayed = false;
  let asked = 0;

  async function load(from = withReplayed ? "" : null) {
    const turn = ++asked;
    const path = connectorPath(name, `/dead-letters${query({ from })}`);
    const view = await get(path, { signal }).then(draw, (error) =>
      problem(error.message, error.status === 400 ? "idle" : "bad"),
    );
    if (turn === asked) patch(part, view);
  }

  function onchange({ target }) {
    withReplayed = target.checked;
    load();
  }

  function draw({ topic, letters, next }) {
    const toggle = h("input", { type: "checkbox", checked: withReplayed, onchange });
    const none = empty(
      withReplayed ? "There are no dead letters in " : "Nothing waits in ",
      code(topic),
    );
    return panel(
      "Dead letters",
      letters.length ? table(COLUMNS, letters) : none,
      h("label", { class: "inline" }, toggle, "Include replayed"),
      button(
        "Reload",
        action(() => load()),
      ),
      next &&
        button(
          "Next page",
          action(() => load(next)),
        ),
      button(
        "Replay…",
        action(() => replay(name, topic)),
      ),
    );
  }

  load();
  return part;
}

const replay = (name, topic) =>
  ask({
    title: "Replay the dead letters?",
    body: h(
      "p",
      null,
      "The tasks restart, and read what waits in ",
      code(topic),
      " under the present config.",
    ),
    confirm: "Replay",
    async run() {
      const { until } = await call("POST", connectorPath(name, "/dead-letters/replay"));
      return until.length ? "The replay has begun." : "There is nothing new to replay.";
    },
  });
