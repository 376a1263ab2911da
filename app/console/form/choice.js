// Choosing the kind of a new connector.

import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { link } from "../lib/router.js";
import { pageHead, panel } from "../lib/widgets.js";

const RELOAD_MS = 60_000;
const PURPOSES = new Map([
  ["mirror", "Copy topics to another Kafka cluster."],
  ["s3", "Archive topics as files in S3."],
  ["gcs", "Archive topics as files in Google Cloud Storage."],
  ["iceberg", "Commit records to Iceberg tables."],
  ["transfer", "Parse records into rows of a database or another target."],
  ["publish", "Take records over HTTP and write them to a topic."],
  ["confluent-s3", "Archive to S3 with the keys and layout of Confluent's sink."],
  ["checkpoints", "Translate consumer groups' offsets for a mirror."],
  ["heartbeats", "Write heartbeats that show a mirror's path."],
  ["file-stream", "Write a file's lines to a topic."],
]);

const card = ([name, text]) =>
  h(
    "a",
    { class: "card", href: link("new", name) },
    h("strong", null, name),
    h("span", null, text),
  );

function draw(plugins) {
  const names = plugins.map((plugin) => plugin.class);
  const others = names.filter((name) => !PURPOSES.has(name));
  const entry = (name) => h("li", null, h("a", { href: link("new", name) }, name));
  return [
    h("div", { class: "cards" }, [...PURPOSES].filter(([name]) => names.includes(name)).map(card)),
    panel("Java class names and plugins", h("ul", { class: "classes" }, others.map(entry))),
  ];
}

export const choicePage = (signal) => [
  pageHead("New connector"),
  live("connector-plugins", draw, signal, RELOAD_MS),
];
