// A config while it is edited, and what the worker says of it. It holds only keys that were set.

import { call } from "../lib/api.js";

const TYPING_MS = 300;
export const CLASS = "connector.class";

/** Each key that differs between two Maps, as `{key, old, new}`. */
const changesBetween = (before, after) =>
  [...new Set([...before.keys(), ...after.keys()])]
    .filter((key) => before.get(key) !== after.get(key))
    .map((key) => ({ key, old: before.get(key), new: after.get(key) }));

/** It fires "change" when values or the verdict do. */
export class Draft extends EventTarget {
  /** The worker's last word on the keys: the reply of a validation. */
  verdict = null;
  /** Why the last validation had no reply. */
  failure = null;
  isChecking = true;
  #timer;
  #asked = 0;
  #signal;

  /** `revision` is null for a new connector. */
  constructor({ config, revision = null }, signal) {
    super();
    this.base = new Map(Object.entries(config));
    this.values = new Map(this.base);
    this.revision = revision;
    this.#signal = signal;
  }

  get isNew() {
    return this.revision === null;
  }

  get name() {
    return this.values.get("name")?.trim() ?? "";
  }

  get config() {
    return Object.fromEntries(this.values);
  }

  get changes() {
    return changesBetween(this.base, this.values);
  }

  /** Set `[key, value]` pairs. A value that is null or undefined unsets its key. */
  set(pairs) {
    for (const [key, value] of pairs) {
      if (value == null) this.values.delete(key);
      else this.values.set(key, value);
    }
    this.#asked++;
    this.isChecking = true;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.validate(), TYPING_MS);
    this.dispatchEvent(new Event("change"));
  }

  /** What a newer stored config has changed. */
  changesIn(config) {
    return changesBetween(this.base, new Map(Object.entries(config)));
  }

  /** Make the same changes to a newer revision. */
  rebase({ config, revision }) {
    const mine = this.changes;
    this.base = new Map(Object.entries(config));
    this.values = new Map(this.base);
    this.revision = revision;
    this.set(mine.map((change) => [change.key, change.new]));
  }

  async validate() {
    clearTimeout(this.#timer);
    const turn = ++this.#asked;
    const plugin = encodeURIComponent(this.values.get(CLASS)?.trim());
    const path = `connector-plugins/${plugin}/config/validate?form=true`;
    const [verdict, failure] = await call("PUT", path, this.config, { signal: this.#signal }).then(
      (reply) => [reply, null],
      (error) => [this.verdict, error.status ? error.message : "The worker does not answer."],
    );
    // An answer about an older text would put its errors on the present one.
    if (turn !== this.#asked) return;
    Object.assign(this, { verdict, failure, isChecking: false });
    this.dispatchEvent(new Event("change"));
  }
}
