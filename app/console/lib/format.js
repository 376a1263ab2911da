// Figures as people read them. An unknown one is a dash.

export const UNKNOWN = "–";

const known = (format) => (value) => (value == null ? UNKNOWN : format(value));
const plain = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const TIME_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const two = (number) => String(number).padStart(2, "0");

export const exact = known((value) => plain.format(value));

export const count = known((value) => {
  if (value >= 100_000) return short.format(value);
  return plain.format(value < 10 ? value : Math.round(value));
});

export const bytes = known((value) => {
  const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${count(value / 1024 ** power)} ${BYTE_UNITS[power]}`;
});

export const duration = known((value) => {
  if (value < 10) return `${plain.format(Math.max(0, value))}s`;
  const seconds = Math.round(value);
  const at = TIME_UNITS.findIndex(([, size]) => seconds >= size);
  const [[unit, size], [smallUnit, smallSize] = []] = TIME_UNITS.slice(at);
  const rest = Math.floor((seconds % size) / smallSize);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${smallUnit}` : ""}`;
});

export const clock = known((seconds) => {
  const date = new Date(seconds * 1000);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
});

export const moment = known((seconds) => {
  const date = new Date(seconds * 1000);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())} ${clock(seconds)}`;
});

export const plural = (number, noun) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;

export const shortClass = (name) => name?.split(".").at(-1) ?? UNKNOWN;
