// A form's keys: those that are required, set or wrong first, and the rest behind a search.

import { arrange, h, patch } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { button, code, panel } from "../lib/widgets.js";
import { CLASS } from "./draft.js";
import { Field } from "./field.js";

const FIRST = ["name", CLASS, "topics", "target", "tasks.max"];
const OFFERED = /^(parser|value\.converter|transforms|(transforms|predicates)\..+)$/;
const UNDECLARED = { definition: {}, value: { recommended_values: [], errors: [] } };

function byKey(a, b) {
  const rank = (key) => (FIRST.includes(key) ? FIRST.indexOf(key) : FIRST.length);
  // A plugin's type comes before its own keys.
  const text = (key) => key.replace(/^((transforms|predicates)\..+\.)type$/, "$1");
  return rank(a) - rank(b) || (text(a) < text(b) ? -1 : 1);
}

export class Fields {
  #draft;
  #fields = new Map();
  /** Keys only ever join the first panel, so that none jumps away from under the cursor. */
  #pinned = new Set();
  #showsAll = false;
  #isStrict = false;
  #main = h("div");
  #found = h("div");
  #rest = h("div", { class: "field-rest" });
  #search = h("input", {
    type: "search",
    "aria-label": "Search the settings",
    placeholder: "Search keys and their docs",
    oninput: () => this.#regroup(),
  });

  constructor(draft) {
    this.#draft = draft;
    this.elements = [
      panel("Settings", this.#main),
      panel("More settings", [this.#found, this.#rest], this.#search),
    ];
    draft.addEventListener("change", () => this.#draw());
  }

  /** Show every error, also of keys not yet touched, and go to the first. */
  showErrors() {
    this.#isStrict = true;
    this.#regroup();
    this.#main.querySelector("[aria-invalid=true]")?.focus();
  }

  focus(key) {
    this.#fields.get(key).focus();
  }

  #regroup() {
    this.#found.replaceChildren();
    this.#draw();
  }

  #entries() {
    const { verdict, values } = this.#draft;
    const entries = new Map(verdict?.configs.map((entry) => [entry.definition.name, entry]));
    const inUse = [...this.#fields.values()].filter(({ element }) =>
      element.contains(document.activeElement),
    );
    for (const key of [...values.keys(), ...inUse.map((field) => field.key)]) {
      if (!entries.has(key)) entries.set(key, UNDECLARED);
    }
    return entries;
  }

  #draw() {
    const entries = this.#entries();
    for (const [key, { definition, value }] of entries) {
      const isWanted = definition.required || value.errors.length || this.#draft.values.has(key);
      const isInSearch = this.#fields.get(key)?.element.parentNode === this.#found;
      if ((isWanted || FIRST.includes(key) || OFFERED.test(key)) && !isInSearch)
        this.#pinned.add(key);
    }
    const keys = [...entries.keys()].sort(byKey);
    const others = keys.filter((key) => !this.#pinned.has(key));
    const found = others.filter((key) =>
      this.#matches(key, entries.get(key).definition.documentation),
    );
    const element = (key) => this.#drawField(key, entries.get(key));
    arrange(this.#main, keys.filter((key) => this.#pinned.has(key)).map(element));
    arrange(this.#found, found.map(element));
    this.#drawRest(others.length, found.length);
  }

  #matches(key, documentation) {
    const words = this.#search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = `${key} ${documentation ?? ""}`.toLowerCase();
    return words.length ? words.every((word) => text.includes(word)) : this.#showsAll;
  }

  #drawField(key, { definition, value }) {
    if (!this.#fields.has(key)) this.#fields.set(key, new Field(key, this.#draft));
    const field = this.#fields.get(key);
    const { isNew, values } = this.#draft;
    const isDue = this.#isStrict || !isNew || field.isTouched || values.has(key);
    field.draw({
      definition: {
        ...definition,
        required: definition.required || (!isDue && value.errors.length > 0),
      },
      choices: value.recommended_values,
      errors: isDue ? value.errors : [],
      isFixed: key === "name" && !isNew,
    });
    return field.element;
  }

  #drawRest(total, found) {
    const toggle = () => {
      this.#showsAll = !this.#showsAll;
      this.#regroup();
    };
    const isSearching = this.#search.value.trim() !== "";
    const sections = this.#draft.verdict?.sections ?? [];
    const section = ({ name, documentation }) =>
      this.#matches(name, documentation) && h("p", { key: name }, code(name), " ", documentation);
    const listed = sections.map(section).filter(Boolean);
    patch(
      this.#rest,
      isSearching
        ? h("p", { role: "status" }, `${plural(found, "more key")} found.`)
        : button(this.#showsAll ? "Hide these" : `Show all ${total}`, toggle, { key: "toggle" }),
      listed.length > 0 && [h("h3", null, "Keys under these go in with “Add a key”"), listed],
    );
  }
}
