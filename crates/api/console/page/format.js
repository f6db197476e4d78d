// Numbers, times and bytes as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const SHOWN_CHARS_MAX = 300;

/** @param {number} value */
export function count(value) {
  return (value < 10 ? SMALL : WHOLE).format(value);
}

/** @param {number} seconds */
export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (minutes < 120) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.floor(minutes / 1440)} d ${Math.floor(minutes / 60) % 24} h`;
}

/** @param {number} unixMs */
export function clock(unixMs) {
  return new Date(unixMs).toLocaleTimeString("en-GB");
}

/** @param {number} unixMs */
export function dateAndClock(unixMs) {
  // Sweden writes dates as ISO 8601 does.
  return `${new Date(unixMs).toLocaleDateString("sv")} ${clock(unixMs)}`;
}

/** @param {string} ts */
export function unixMsOf(ts) {
  return Number(BigInt(ts) >> 18n);
}

/**
 * A ts typed as a number, or as a date and time. Undefined if it is neither.
 * @param {string} text
 */
export function parseTs(text) {
  if (/^\d+$/.test(text)) return BigInt(text);
  const day = /^(\d{4}-\d\d-\d\d)[ T]\d\d:\d\d/.exec(text)?.[1];
  const unixMs = Date.parse(text.replace(" ", "T"));
  if (!day || !(unixMs > 0)) return undefined;
  // A browser reads 31 February as a day in March.
  return new Date(`${day}T00:00Z`).toISOString().startsWith(day) ? BigInt(unixMs) << 18n : undefined;
}

/**
 * A key or a value on one line. What could hide or reorder text is escaped.
 * @param {string | undefined} text
 * @param {string | undefined} base64 in place of `text`, for bytes that are not UTF-8
 */
export function readable(text, base64) {
  const whole = text ?? atob(base64 ?? "");
  const hidden = text === undefined ? /[^ -~]|\\/g : /[\p{C}\p{Zl}\p{Zp}\\]/gu;
  const shown = whole.slice(0, SHOWN_CHARS_MAX).replace(hidden, (character) => {
    const bytes = text === undefined ? [character.charCodeAt(0)] : [...new TextEncoder().encode(character)];
    return character === "\\" ? "\\\\" : bytes.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
  });
  return whole.length > SHOWN_CHARS_MAX ? `${shown}…` : shown;
}

/**
 * A message as a sentence.
 * @param {string} text
 */
export function sentence(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.?!]$/.test(text) ? "" : "."}`;
}
