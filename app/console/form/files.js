// Taking PEM, schema and key files into the keys that they belong in.

import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { labelled } from "../lib/widgets.js";

// A whole config may hold no more.
export const MAX_KIB = 256;
const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----[^]*?-----END \1-----/g;

/** Resolves to `{name, text}`, with no BOM and plain line ends, or to null if none is chosen. */
export async function pickText() {
  const file = await new Promise((resolve) => {
    const input = h("input", { type: "file" });
    input.onchange = input.oncancel = () => resolve(input.files[0]);
    input.click();
  });
  if (!file) return null;
  if (file.size > MAX_KIB * 1024) throw new Error(`${file.name} is over ${MAX_KIB} KiB.`);
  const data = await file.arrayBuffer();
  let text;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(data);
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Certificates and keys must be PEM.`);
  }
  if (!text.trim()) throw new Error(`${file.name} is empty.`);
  return { name: file.name, text: text.replace(/\r\n?/g, "\n") };
}

function pemIn(text) {
  const blocks = [...text.matchAll(PEM_BLOCK)];
  const joined = (ending) =>
    blocks
      .filter(([, label]) => label.endsWith(ending))
      .map(([block]) => block)
      .join("\n");
  return { certificates: joined("CERTIFICATE"), key: joined("PRIVATE KEY") };
}

/** What a file sets. A private key only ever goes to a key that is kept secret. */
export function pairsFor(key, kind, text) {
  const pem = pemIn(text);
  if (kind === "schema" && pem.key) throw new Error("That file holds a private key, not a schema.");
  if (kind === "schema" || kind === "credentials") return [[key, text.trim()]];
  if (!pem[kind])
    throw new Error(`That file holds no PEM ${kind === "key" ? "private key" : "certificate"}.`);
  const hasChain = kind === "key" && pem.certificates;
  const chain = hasChain ? [[key.replace(/key$/, "certificate.chain"), pem.certificates]] : [];
  return [[key, pem[kind]], ...chain];
}

function kindOf(text) {
  if (/"private_key"\s*:/.test(text)) return "credentials";
  const pem = pemIn(text);
  return ["key", "certificates"].find((kind) => pem[kind]) ?? "schema";
}

/** Pick a file, and offer the keys that take one of its kind. */
export async function addFile(draft) {
  const picked = await pickText();
  if (!picked) return null;
  const kind = kindOf(picked.text);
  const keys = draft.verdict.configs
    .filter(({ definition }) => definition.file === kind)
    .map(({ definition }) => definition.name)
    .sort((a, b) => unlikeliness(a) - unlikeliness(b));
  if (!keys.length)
    throw new Error(`No key of this config takes a ${kind} file, such as ${picked.name}.`);
  const select = h(
    "select",
    null,
    keys.map((key) => h("option", null, key)),
  );
  return ask({
    title: `Where does ${picked.name} go?`,
    body: labelled("Key", select),
    confirm: "Load",
    run() {
      draft.set(pairsFor(select.value, kind, picked.text));
      return `Loaded ${picked.name} into ${select.value}.`;
    },
  });
}

const unlikeliness = (key) => 2 * key.includes(".override.") + key.endsWith(".chain");
