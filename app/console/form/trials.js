// Trying a config before it is saved: on real records, and against its servers.

import { call } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { badge, block, code, labelled, problem, table } from "../lib/widgets.js";

const TONES = { written: "good", ok: "good", bad: "bad", failed: "bad", warning: "warn" };
const TABLE_ACTIONS = {
  write: "would get rows with these columns",
  create: "would be created",
  change: "would be changed",
  none: "exists",
};
const STARTS = { latest: "The latest", earliest: "The earliest", position: "The next to be read" };

const verdict = (word) => badge(word, TONES[word] ?? "idle");
const notes = (lines) => lines.map((line) => problem(line, "idle"));

const CHECKS = [
  { title: "Result", kind: "tight", cell: (check) => verdict(check.result) },
  { title: "Check", kind: "tight", cell: (check) => check.name },
  {
    title: "What was tried",
    kind: "long",
    cell: ({ result, tried, cause, fix }) => [
      tried,
      cause && h("p", { class: result === "failed" ? "error" : "muted" }, cause),
      fix && h("p", { class: "muted" }, fix),
    ],
  },
];

export async function tryConnections(draft) {
  const reply = await call("POST", "connector-checks", { name: draft.name, config: draft.config });
  await ask({
    title: reply.ok ? "No check failed" : "Some checks failed",
    body: [table(CHECKS, reply.checks), notes(reply.notes)],
    wide: true,
  });
}

function contents({ key, value, headers = [] }) {
  return [
    key != null && `key ${key}`,
    value !== undefined && (value ?? "(no value)"),
    ...headers.map(([name, text]) => `header ${name}=${text}`),
  ]
    .filter(Boolean)
    .join("\n");
}

function fate({ results = [], objects = [], rows, error }) {
  return [
    ...(rows
      ? []
      : results.map((each) => `${each.topic} partition ${each.partition}\n${contents(each)}`)),
    ...objects.map((name) => `object ${name}`),
    ...(rows ?? []).map(({ action, table, row }) => `${action} ${table} ${row ?? ""}`),
    ...(error ? [`${error.stage}: ${error.reason}`] : []),
  ].join("\n");
}

const RECORDS = [
  {
    title: "Record",
    kind: "tight long",
    cell: (row) => [
      verdict(row.outcome),
      h("p", null, row.topic),
      h("p", { class: "muted" }, `partition ${row.partition}, offset ${row.offset}`),
    ],
  },
  { title: "Read", kind: "long value half", cell: (row) => code(contents(row.source)) },
  { title: "Becomes", kind: "long value half", cell: (row) => code(fate(row)) },
];

function columnsOf({ columns, partitions }) {
  const lines = columns.map(
    ({ name, type, required }) => `${name} ${type}${required ? " required" : ""}`,
  );
  return [
    ...lines,
    ...(partitions?.length ? [`partitioned by ${partitions.join(", ")}`] : []),
  ].join("\n");
}

const findings = (reply) => [
  notes(reply.notes),
  reply.records.length > 0 && table(RECORDS, reply.records),
  reply.objects.map(({ name, content }) => [
    h("h3", null, `Object ${name}`),
    content && block(content, name),
  ]),
  reply.tables.map((each) => [
    h("h3", null, `Table ${each.name} ${TABLE_ACTIONS[each.action]}`),
    block(columnsOf(each), each.name),
  ]),
];

export async function preview(draft) {
  const shown = h("div", { class: "stack" });
  const options = Object.entries(STARTS).map(([value, text]) => h("option", { value }, text));
  const start = h("select", { onchange: load }, options);

  async function load() {
    const from = start.value;
    shown.replaceChildren(problem("Reading records…", "idle"));
    const body = { name: draft.name, config: draft.config, from };
    const view = await call("POST", "connector-previews", body).then(findings, (error) =>
      problem(error.message),
    );
    if (from === start.value) shown.replaceChildren(h("div", { class: "stack" }, view));
  }

  load();
  await ask({
    title: "Preview: nothing is written",
    body: [labelled("Records", start), shown],
    wide: true,
  });
}
