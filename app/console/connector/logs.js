// A connector's log lines from every worker, followed as they come.

import { connectorPath, get, query } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { empty, panel, problem } from "../lib/widgets.js";

const FIRST_LINES = 200;
const MOST_LINES = 1000;
const TONES = { WARN: "warn", ERROR: "bad", FATAL: "bad" };

const line = ({ time, level, worker, task, message }) =>
  h(
    "li",
    { class: TONES[level] },
    h(
      "span",
      { class: "muted" },
      `${moment(time)} ${worker}${task == null ? "" : ` task ${task}`} `,
    ),
    h("b", null, level),
    ` ${message}`,
  );

export function logsTab(name, signal) {
  const lines = h("ol", { class: "log", tabindex: 0, "aria-label": "Log lines" });
  const remark = h("div", null, empty("Loading…"));
  const search = h("input", {
    type: "search",
    "aria-label": "Filter the lines",
    placeholder: "Filter",
    oninput: filter,
  });
  let after = null;

  function filter() {
    const text = search.value.toLowerCase();
    for (const each of lines.children) each.hidden = !each.textContent.toLowerCase().includes(text);
  }

  function add(fresh) {
    const isAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 8;
    lines.append(...fresh.map(line));
    while (lines.children.length > MOST_LINES) lines.firstChild.remove();
    filter();
    if (isAtEnd) lines.scrollTop = lines.scrollHeight;
  }

  async function step() {
    const most = after ? MOST_LINES : FIRST_LINES;
    const path = connectorPath(name, `/logs${query({ lines: most, after })}`);
    try {
      const reply = await get(path, { signal });
      after = reply.next ?? after;
      add(reply.lines);
      patch(
        remark,
        reply.missing.length > 0 && problem(`No answer from ${reply.missing.join(", ")}.`, "warn"),
        reply.failures.map(({ task, worker, trace }) =>
          problem(`Task ${task} failed on worker ${worker}, which has gone: ${trace}`),
        ),
        !lines.firstChild && empty("The workers hold no lines about this connector."),
      );
    } catch (error) {
      patch(remark, problem(error.message));
    }
  }

  poll(step, signal);
  return panel("Logs", [remark, lines], search);
}
