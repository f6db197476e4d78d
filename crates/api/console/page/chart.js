// A feed's lag or rate over time.

import { HISTORY_MS } from "./board.js";
import { html, svg } from "./dom.js";
import { clock, count, duration } from "./format.js";

/** @typedef {import("./board.js").Sample} Sample */
/** @typedef {{name: string, of: (sample: Sample) => number, floor: number, show: (value: number) => string}} Series */

const WINDOW_MS_MIN = 30_000;
/** A longer time without a sample is drawn as a gap. */
const GAP_MS = 10_000;

/** @type {Series} */
export const LAG = { name: "Lag", of: (sample) => sample[1], floor: 10, show: duration };
/** @type {Series} */
export const RATE = { name: "Rate", of: (sample) => sample[2], floor: 10, show: (value) => `${count(value)}/s` };

/**
 * @param {Sample[]} history
 * @param {Series} series
 * @param {string} tone
 */
export function sparkline(history, series, tone) {
  return plot(history, series, tone).picture;
}

/**
 * @param {Sample[]} history
 * @param {Series} series
 * @param {string} tone
 */
export function chart(history, series, tone) {
  const { picture, top, from, to } = plot(history, series, tone);
  const labels = (/** @type {string} */ axis, /** @type {string[]} */ texts) =>
    html("div", { class: axis, "aria-hidden": "true" }, ...texts.map((text) => html("span", {}, text)));
  return html(
    "div",
    { class: "chart" },
    labels("y", [series.show(top), series.show(top / 2), "0"]),
    picture,
    labels("x", history.length ? [clock(from), clock(to)] : []),
  );
}

/**
 * @param {Sample[]} history
 * @param {Series} series
 * @param {string} tone
 */
function plot(history, series, tone) {
  const to = history.at(-1)?.[0] ?? 0;
  const from = to - Math.min(HISTORY_MS, Math.max(WINDOW_MS_MIN, to - (history[0]?.[0] ?? to)));
  const peak = Math.max(0, ...history.map(series.of));
  const top = roundUp(Math.max(series.floor, peak));
  const x = (/** @type {Sample} */ [time]) => ((100 * (time - from)) / (to - from)).toFixed(2);
  const y = (/** @type {Sample} */ sample) => (100 - (100 * series.of(sample)) / top).toFixed(2);
  const shapes = runsOf(history).flatMap((run) => {
    const points = run.map((sample) => `${x(sample)},${y(sample)}`);
    const edges = run.map(x);
    return [
      svg("polygon", { points: `${edges[0]},100 ${points.join(" ")} ${edges.at(-1)},100` }),
      svg("polyline", { points: points.join(" ") }),
    ];
  });
  const label = `${series.name} over time, at most ${series.show(peak)}`;
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  const grid = svg("path", { d: "M0 0H100M0 50H100M0 100H100" });
  return { picture: svg("svg", { ...frame, class: `plot ${tone}` }, grid, ...shapes), top, from, to };
}

/** @param {Sample[]} history */
function runsOf(history) {
  /** @type {Sample[][]} */
  const runs = [];
  for (const sample of history) {
    const run = runs.at(-1);
    if (run && sample[0] - (run.at(-1)?.[0] ?? 0) <= GAP_MS) run.push(sample);
    else runs.push([sample]);
  }
  return runs;
}

/** @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
