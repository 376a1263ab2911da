// Adding keys that the form does not list: one by hand, or a pasted config.

import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { action } from "../lib/notices.js";
import { button, labelled } from "../lib/widgets.js";
import { parseConfig } from "./config-text.js";
import { CLASS } from "./draft.js";
import { MAX_KIB, pickText } from "./files.js";

const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** The name of a stored connector cannot change, so a pasted one is left out. */
const allowed = (draft, pairs) => pairs.filter(([key]) => draft.isNew || key !== "name");

export async function addKey(draft, fields) {
  const key = h("input", { ...VERBATIM, required: true, pattern: ".*\\S.*" });
  const value = h("input", VERBATIM);
  const added = await ask({
    title: "Add a key",
    body: [labelled("Key", key), labelled("Value", value)],
    confirm: "Add",
    run() {
      draft.set(allowed(draft, [[key.value.trim(), value.value]]));
      return key.value.trim();
    },
  });
  if (added) fields.focus(added);
}

export function pasteConfig(draft) {
  const text = h("textarea", { ...VERBATIM, rows: 14, required: true });
  const replaces = h("input", { type: "checkbox" });
  const open = action(async () => {
    text.value = (await pickText())?.text ?? text.value;
  });
  return ask({
    title: "Paste a config",
    body: [
      labelled("JSON or properties", text),
      h(
        "div",
        { class: "toolbar" },
        button("From file…", open),
        h("label", { class: "inline" }, replaces, "Unset the keys that it lacks"),
      ),
    ],
    confirm: "Fill in",
    wide: true,
    run() {
      if (text.value.length > MAX_KIB * 1024) throw new Error(`That is over ${MAX_KIB} KiB.`);
      const pairs = allowed(draft, parseConfig(text.value));
      const dropped = [...draft.values.keys()].filter((key) => key !== "name" && key !== CLASS);
      draft.set([...(replaces.checked ? dropped.map((key) => [key, null]) : []), ...pairs]);
      return `Filled in ${plural(pairs.length, "key")}.`;
    },
  });
}
