// What several pages are made of.

import { html, patch } from "./dom.js";

/** @typedef {import("./board.js").Board} Board */
/** @typedef {import("./board.js").Feed} Feed */
/** @typedef {import("./dom.js").Child} Child */
/**
 * @typedef {object} Page
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(board: Board) => void} [update]
 * @property {() => void} [close]
 */

/** The lags, in seconds, from which a feed is behind and from which metrics.md would alert. */
const [BEHIND, FAR_BEHIND] = [15, 600];

/** @type {Record<string, string>} */
const STATE_TONES = { normal: "good", error: "bad", failed: "bad" };

/**
 * A page that is drawn again from each board.
 * @param {string} title
 * @param {(board: Board) => Child[]} draw
 * @returns {Page}
 */
export function livePage(title, draw) {
  const element = html("div", { class: "stack" });
  return { title, element, update: (board) => patch(element, html("div", {}, ...draw(board))) };
}

/** @param {number} seconds */
export function lagTone(seconds) {
  if (seconds < BEHIND) return "good";
  return seconds < FAR_BEHIND ? "warn" : "bad";
}

/** @param {Feed} feed */
export function feedTone({ state, explanation }) {
  return state === "normal" ? lagTone(explanation.lag_seconds) : (STATE_TONES[state] ?? "idle");
}

/** @param {Feed} feed */
export function stateBadge({ state }) {
  return html("span", { class: `badge ${STATE_TONES[state] ?? "idle"}` }, state);
}

/** @param {string} id */
export function feedLink(id) {
  return html("a", { href: `#/feeds/${id}` }, id);
}

/**
 * @param {string} title
 * @param {Child[]} controls
 */
export function heading(title, ...controls) {
  return html("div", { class: "heading" }, html("h1", {}, title), ...controls);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  const attributes = { class: "card", "aria-label": title, "data-key": title };
  return html("section", attributes, html("h2", {}, title), ...children);
}

/** @param {[label: string, value: string, note?: Child][]} entries */
export function figures(entries) {
  const figure = (/** @type {(typeof entries)[number]} */ [label, value, note]) =>
    html("div", {}, html("dt", {}, label), html("dd", {}, value), note && html("dd", { class: "note" }, note));
  return html("dl", { class: "figures" }, ...entries.map(figure));
}

/**
 * On a narrow screen each row becomes a block, whose cells carry their own labels.
 * @param {string} name
 * @param {string[]} columns
 * @param {{key: string, cells: Child[]}[]} rows
 */
export function table(name, columns, rows) {
  const row = (/** @type {(typeof rows)[number]} */ { key, cells }) =>
    html("tr", { "data-key": key }, ...cells.map((cell, at) => html("td", { "data-label": columns[at] }, cell)));
  return html(
    "table",
    { "aria-label": name, class: name.toLowerCase() },
    html("thead", {}, html("tr", {}, ...columns.map((column) => html("th", { scope: "col" }, column)))),
    html("tbody", {}, ...rows.map(row)),
  );
}

/**
 * The API marks commands with backticks.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

/** @param {Feed} feed */
export function copyProgress({ copied, options }) {
  if (!options.copying) return undefined;
  const bar = copied !== null && html("progress", { max: 100, value: copied, "aria-label": "Copied" });
  return html("div", { class: "copy" }, bar, copied === null ? "copy unfinished" : `${copied}% copied`);
}

/** @param {Child[]} children */
export function empty(...children) {
  return html("p", { class: "empty" }, ...children);
}

/** @param {string} id */
export function noSuchFeed(id) {
  return [heading(id), empty("There is no such feed. ", html("a", { href: "#/feeds" }, "See all feeds"))];
}
