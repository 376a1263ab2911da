// One key of a form: its label, control, documentation and errors.

import { h, patch } from "../lib/dom.js";
import { action } from "../lib/notices.js";
import { button } from "../lib/widgets.js";
import { pairsFor, pickText } from "./files.js";

const MASK = "********";
let made = 0;

const isLong = (definition, value) => Boolean(definition.file) || /[\r\n]/.test(value);

const breakable = (key) => key.split(/(?<=\.)/).map((word) => [word, h("wbr")]);

export class Field {
  /** Whether the user has changed it. Until then, a missing value is no fault yet. */
  isTouched = false;
  #id = `field-${++made}`;
  #label = h("div", { class: "field-name" });
  #row = h("div", { class: "field-control" });
  #choices = h("datalist", { id: `${this.#id}-choices` });
  #buttons = h("div", { class: "actions" });
  #help = h("div", { id: `${this.#id}-help`, class: "field-help" });
  #control = null;
  #draft;

  constructor(key, draft) {
    this.key = key;
    this.#draft = draft;
    this.#row.append(this.#choices, this.#buttons);
    this.element = h("div", { class: "field" }, this.#label, this.#row, this.#help);
  }

  focus() {
    this.#control.focus();
  }

  /** `definition` and `choices` are the worker's, and `errors` those to show. */
  draw({ definition, choices, errors, isFixed }) {
    const value = this.#draft.values.get(this.key);
    const control = this.#controlFor(definition, value ?? "");
    // A control changes what it is given, such as line ends, so only typing changes the draft.
    if (control.value !== (value ?? "")) control.value = value ?? "";
    control.readOnly = isFixed;
    control.placeholder = value === "" ? "(set to nothing)" : (definition.default_value ?? "");
    control.ariaRequired = `${Boolean(definition.required)}`;
    control.ariaInvalid = `${errors.length > 0}`;
    const offered = definition.type === "BOOLEAN" ? ["true", "false"] : choices;
    control.classList.toggle("secret", definition.type === "PASSWORD" && !value?.startsWith("${"));
    if (offered.length) control.setAttribute("list", this.#choices.id);
    patch(
      this.#choices,
      offered.map((choice) => h("option", { value: choice })),
    );
    patch(
      this.#label,
      h("label", { for: this.#id }, breakable(this.key)),
      definition.required && h("span", { class: "muted" }, "required"),
    );
    patch(this.#buttons, this.#actions(definition.file, value !== undefined && !isFixed));
    patch(
      this.#help,
      errors.map((error) => h("p", { class: "error", key: "error" }, error)),
      h("p", null, explain(definition, choices, value)),
    );
  }

  #set(pairs) {
    this.isTouched = true;
    this.#draft.set(pairs);
  }

  #actions(file, mayUnset) {
    const load = action(async () => {
      const picked = await pickText();
      if (picked) this.#set(pairsFor(this.key, file, picked.text));
      return picked && `Loaded ${picked.name}.`;
    });
    const unset = () => {
      this.focus();
      this.#set([[this.key, null]]);
    };
    return [
      file && button("From file…", load, { "aria-label": `Load a file into ${this.key}` }),
      button("×", unset, {
        class: `quiet ${mayUnset ? "" : "unseen"}`,
        "aria-label": `Unset ${this.key}`,
      }),
    ];
  }

  #controlFor(definition, value) {
    const tag = isLong(definition, value) ? "textarea" : "input";
    if (this.#control?.localName === "textarea" || this.#control?.localName === tag)
      return this.#control;
    this.#control?.remove();
    // Secrets are hidden by style. A password field would be filled in by the browser.
    this.#control = h(tag, {
      id: this.#id,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      "aria-describedby": this.#help.id,
      oninput: ({ target }) => this.#set([[this.key, target.value || null]]),
      onfocus: ({ target }) => target.value === MASK && target.select(),
    });
    this.#row.prepend(this.#control);
    return this.#control;
  }
}

function explain({ documentation, default_value: fallback }, choices, value) {
  const isFew = choices.length > 0 && choices.join().length < 140;
  return [
    documentation,
    isFew && `Values: ${choices.join(", ")}.`,
    fallback && `Default: ${fallback}`,
    value?.includes(MASK) && "The stored secret is kept unless you replace it.",
  ]
    .filter(Boolean)
    .join(" ");
}
