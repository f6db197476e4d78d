// A feed's spans along its key range, a lane for each node.

import { html, svg } from "./dom.js";
import { count, duration } from "./format.js";
import { lagTone, table } from "./parts.js";

/** @typedef {import("./board.js").Span} Span */
/** @typedef {import("./board.js").BoardNode} BoardNode */

/** This much of the width is shared equally, so that a span of few regions stays in sight. */
const EVEN_SHARE = 0.3;
const NO_NODE = "no node";

/**
 * @param {Span[]} spans
 * @param {BoardNode[]} nodes
 */
export function spanMap(spans, nodes) {
  const boxes = layOut(spans);
  const lane = (/** @type {string | null} */ id, /** @type {string} */ name) => [
    html("span", { class: "lane" }, name),
    svg("svg", { class: "track" }, ...boxes.filter(({ span }) => span.node === id).map(block)),
  ];
  const bounds = boxes.map(({ span, x, width }) =>
    svg(
      "svg",
      { x, width },
      svg("rect", { width: 1, height: 18 }),
      svg("text", { x: 5, y: 14 }, span.start || "first key"),
    ),
  );
  return html(
    "div",
    { class: "map", role: "img", "aria-label": "The spans in key order, by node; the table below lists them" },
    ...nodes.flatMap((node) => lane(node.id, node.address)),
    ...(spans.some((span) => span.node === null) ? lane(null, NO_NODE) : []),
    html("span", { class: "lane" }),
    svg("svg", { class: "bounds" }, ...bounds),
  );
}

/**
 * @param {Span[]} spans
 * @param {BoardNode[]} nodes
 */
export function spanTable(spans, nodes) {
  const key = (/** @type {string | null} */ text, /** @type {string} */ none) =>
    text ? html("code", {}, text) : html("span", { class: "note" }, none);
  const row = (/** @type {Span} */ span) => ({
    key: span.start,
    cells: [
      key(span.start, "first key"),
      key(span.end, "no bound"),
      nodes.find((node) => node.id === span.node)?.address ?? NO_NODE,
      span.regions ? count(span.regions) : "–",
      span.load === null ? "–" : `${count(span.load)}/s`,
      html("span", { class: `tone ${lagTone(span.lag_seconds)}` }, progress(span)),
    ],
  });
  return table("Spans", ["From", "To", "Node", "Regions", "Load", "Lag"], spans.map(row));
}

/**
 * Keys say nothing of how much lies between them, so width follows the number of regions.
 * @param {Span[]} spans
 */
function layOut(spans) {
  const weight = (/** @type {Span} */ span) => Math.max(1, span.regions);
  const total = spans.reduce((sum, span) => sum + weight(span), 0);
  let left = 0;
  return spans.map((span) => {
    const width = 100 * (EVEN_SHARE / spans.length + ((1 - EVEN_SHARE) * weight(span)) / total);
    left += width;
    return { span, x: `${(left - width).toFixed(2)}%`, width: `${width.toFixed(2)}%` };
  });
}

/** @param {ReturnType<typeof layOut>[number]} box */
function block({ span, x, width }) {
  return svg(
    "svg",
    { x, width, class: `block ${lagTone(span.lag_seconds)}` },
    svg("title", {}, `${span.start}..${span.end ?? ""}: ${progress(span)}`),
    svg("rect", { width: "100%", height: "100%", rx: 5 }),
    svg("text", { x: 9, y: 20 }, progress(span)),
  );
}

/** @param {Span} span */
function progress({ lag_seconds, copied }) {
  return duration(lag_seconds) + (copied === null ? "" : `, ${copied}% copied`);
}
