// A connector's figures, charts, holds, tasks and tables.

import { connectorPath, mayChange } from "../lib/api.js";
import { charts } from "../lib/chart.js";
import { h, patch } from "../lib/dom.js";
import { UNKNOWN, count, duration, moment, plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { action } from "../lib/notices.js";
import { onOverview } from "../lib/overview.js";
import {
  PARTITION,
  badge,
  block,
  button,
  empty,
  figures,
  panel,
  problem,
  table,
} from "../lib/widgets.js";
import { FIGURES } from "../pages/list-columns.js";
import { order } from "./actions.js";
import { resolve, skip } from "./repairs.js";

const TONES = { FAILED: "bad", RUNNING: "good", RESTARTING: "busy", UNASSIGNED: "busy" };
const MOST_HOLDS = 200;
const seconds = (text) => Date.parse(text) / 1000;
const TABLES = [
  { title: "Table", kind: "lead", cell: (row) => row.name },
  { title: "Last commit", kind: "long", cell: (row) => moment(seconds(row.last_commit)) },
  { title: "Commit age", kind: "number", cell: (row) => duration(row.age_seconds) },
];

export function statusTab(name, signal) {
  const summary = h("div", { class: "stack" });
  const details = h("div", { class: "stack" });
  const follow = (rest, draw) => live(connectorPath(name, rest), draw, signal);

  onOverview(({ connectors }) => {
    const row = connectors.find((each) => each.name === name);
    details.hidden = !row;
    if (!row) return patch(summary, empty("There is no connector of this name."));
    const pairs = Object.entries(FIGURES).map(([title, figure]) => [title, figure(row)]);
    pairs.push(["Skipped", count(row.skipped_records)]);
    patch(summary, figures(pairs), row.lag_note && problem(`Lag: ${row.lag_note}`, "idle"));
    if (details.firstChild) return;
    details.append(
      follow("/holds", (reply) => reply.holds.length > 0 && holdsPanel(name, reply)),
      follow("/series", charts),
      follow("/status", (status) => [
        status.connector.trace &&
          panel("Connector's trace", block(status.connector.trace, "Trace")),
        tasksPanel(name, status.tasks),
        status.tables &&
          panel(
            "Tables",
            table(TABLES, status.tables, (row) => row.name),
          ),
      ]),
    );
  }, signal);
  return [summary, details];
}

function holdsPanel(name, { holds, unlisted }) {
  const way = (hold) =>
    hold.offset != null
      ? button(
          "Skip…",
          action(() => skip(name, hold)),
        )
      : hold.resolve &&
        button(
          "Resolve…",
          action(() => resolve(name, hold)),
        );
  const columns = [
    ...PARTITION,
    { title: "Cause", kind: "long", cell: (hold) => hold.cause },
    { title: "Fix", kind: "long", cell: (hold) => hold.fix ?? hold.resolve ?? UNKNOWN },
    mayChange() && { title: "Actions", kind: "buttons", cell: way },
  ];
  const more = unlisted + Math.max(0, holds.length - MOST_HOLDS);
  return panel("Held partitions", [
    table(columns, holds.slice(0, MOST_HOLDS), (hold) => `${hold.topic} ${hold.partition}`),
    more > 0 && empty(`And ${plural(more, "more partition")}.`),
  ]);
}

function taskState({ state, trace }) {
  return badge(state.toLowerCase(), state === "RUNNING" && trace ? "warn" : TONES[state]);
}

function taskTrace({ id, trace, restart }) {
  const next = restart?.next && `Restarts by itself at ${moment(seconds(restart.next))}.`;
  return [trace && block(trace, `Trace of task ${id}`), next && h("p", { class: "muted" }, next)];
}

function tasksPanel(name, tasks) {
  function control({ id, state }) {
    const [label, method, done] =
      state === "STOPPED" ? ["Start", "PUT", "Starting"] : ["Restart", "POST", "Restarting"];
    const path = `/tasks/${id}/${label.toLowerCase()}`;
    const properties = { "aria-label": `${label} task ${id}` };
    return order(name, label, method, path, `${done} task ${id}.`, properties);
  }

  const columns = [
    { title: "Task", kind: "tight", cell: (task) => task.id },
    { title: "State", kind: "tight", cell: taskState },
    { title: "Version", kind: "tight", cell: (task) => task.version ?? UNKNOWN },
    { title: "Worker", kind: "tight long", cell: (task) => task.worker_id },
    { title: "Trace", kind: "long", cell: taskTrace },
    mayChange() && { title: "Actions", kind: "buttons", cell: control },
  ];
  const none = empty("A stopped connector has no tasks.");
  return panel("Tasks", tasks.length ? table(columns, tasks, (task) => task.id) : none);
}
