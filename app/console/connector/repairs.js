// Getting past a stuck record or a hold. Each shows its dry run first.

import { call, connectorPath, query } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { UNKNOWN, plural } from "../lib/format.js";
import { PARTITION, table } from "../lib/widgets.js";

const SKIPPED = [
  ...PARTITION,
  { title: "Offset", kind: "number", cell: (row) => row.offset },
  { title: "Reason", kind: "long", cell: (row) => row.reason },
  {
    title: "Goes to",
    kind: "long",
    cell: (row) => row.dead_letter_topic ?? "nowhere: it is dropped",
  },
];
const APPROVED = [
  ...PARTITION,
  { title: "What will happen", kind: "long", cell: (row) => row.resolve ?? UNKNOWN },
];

const post = (name, verb, parameters) =>
  call("POST", connectorPath(name, `/${verb}${query(parameters)}`));

/** With no partition, the stuck record of each. */
export async function skip(name, { topic, partition } = {}) {
  const { skipped } = await post(name, "skip", { topic, partition, dryRun: true });
  const records = plural(skipped.length, "record");
  const left = [...skipped];
  return ask({
    title: `Skip ${records}?`,
    body: [
      h("p", null, "The connector goes on without what is listed here."),
      table(SKIPPED, skipped),
    ],
    confirm: "Skip",
    danger: true,
    wide: true,
    async run() {
      // By offset: a record that has got stuck since the dry run was not agreed to.
      for (; left.length; left.shift()) {
        const { topic, partition, offset } = left[0];
        await post(name, "skip", { topic, partition, offset });
      }
      return `Skipped ${records}.`;
    },
  });
}

export async function resolve(name, { topic, partition }) {
  const { approved } = await post(name, "resolve", { topic, partition, dryRun: true });
  return ask({
    title: `Resolve ${plural(approved.length, "hold")}?`,
    body: table(APPROVED, approved),
    confirm: "Resolve",
    danger: true,
    wide: true,
    run: () =>
      post(name, "resolve", { topic, partition }).then(() => "Approved. The tasks restart."),
  });
}
