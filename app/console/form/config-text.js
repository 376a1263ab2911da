// Reading a pasted config. It is done here, since the worker must never send its secrets back.

const ESCAPES = { t: "\t", n: "\n", r: "\r", f: "\f" };
const ENTRY = /^((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)$/s;
const STRING_OR_NUMBER = /"(?:\\.|[^"\\])*"|-?\d[\d.eE+-]*/g;

/** The `[key, value]` pairs of JSON, flat or as `{name, config}`, or of Java properties. */
export function parseConfig(pasted) {
  const text = pasted.trimStart();
  const pairs = /^[{[]/.test(text) ? parseJson(text) : parseProperties(text);
  if (!pairs.length) throw new Error("There are no keys in that.");
  if (pairs.some(([key]) => /^["{`]/.test(key))) {
    throw new Error("That looks like JSON, but does not start with {. Remove what is around it.");
  }
  return pairs;
}

function parseJson(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`That is not JSON: ${error.message}`);
  }
  // Numbers stay as they were written: a double would round the long ones.
  const whole = JSON.parse(
    text.replace(STRING_OR_NUMBER, (it) => (it[0] === '"' ? it : `"${it}"`)),
  );
  if (Array.isArray(whole)) throw new Error("The JSON must be an object.");
  const isWrapped = whole.config && typeof whole.config === "object";
  const config = isWrapped ? { name: whole.name, ...whole.config } : whole;
  return Object.entries(config)
    .filter(([, value]) => value != null)
    .map(([key, value]) => {
      if (typeof value === "object") throw new Error(`${key} must be text, a number or a boolean.`);
      return [key.trim(), String(value)];
    });
}

function parseProperties(text) {
  const entries = [];
  let continues = false;
  for (const line of text.split(/\r\n?|\n/).map((each) => each.replace(/^[ \t\f]+/, ""))) {
    if (!continues && /^([#!]|$)/.test(line)) continue;
    const start = continues ? entries.pop() : "";
    continues = /(?<!\\)(\\\\)*\\$/.test(line);
    entries.push(start + (continues ? line.slice(0, -1) : line));
  }
  return entries.map((entry) => entry.match(ENTRY).slice(1).map(unescaped));
}

const unescaped = (text) =>
  text.replace(/\\(?:u([0-9a-fA-F]{4})|(.))/gs, (_, digits, letter) => {
    if (letter === "u") throw new Error("A \\u must be followed by four hex digits.");
    return digits ? String.fromCharCode(parseInt(digits, 16)) : (ESCAPES[letter] ?? letter);
  });
