// The cluster as /api/v1/board gives it, with each feed's history joined across requests.

import { request } from "./api.js";

/** @typedef {[unixMs: number, lagSeconds: number, rate: number]} Sample */
/** @typedef {{id: string, address: string, release: string, is_owner: boolean}} BoardNode */
/** @typedef {{cause: string, answer: string, next_step: string, lag_seconds: number}} Explanation */
/**
 * @typedef {object} Span
 * @property {string} start
 * @property {string | null} end
 * @property {string | null} node
 * @property {number} lag_seconds
 * @property {number} regions
 * @property {number | null} load
 * @property {number | null} copied
 */
/**
 * @typedef {object} Options
 * @property {string} mode
 * @property {string} keyspace
 * @property {string} format
 * @property {string} start_key
 * @property {string} end_key
 * @property {boolean} copying
 * @property {string} delivery
 * @property {string | null} rate_limit
 * @property {Record<"key_prefix" | "key_pattern" | "value_pattern" | "on_mismatch", string | null>} filter
 */
/**
 * @typedef {object} Feed
 * @property {string} id
 * @property {string} uid
 * @property {string} state
 * @property {string} sink_uri
 * @property {number} checkpoint_ms
 * @property {string | null} target_ts
 * @property {{addr: string, code: string, message: string} | null} error
 * @property {Explanation} explanation
 * @property {number | null} copied
 * @property {number | null} gc_seconds_left
 * @property {string[]} tables
 * @property {Options} options
 * @property {Span[]} spans
 * @property {Sample[]} history
 */
/** @typedef {{now_ms: number, nodes: BoardNode[], feeds: Feed[]}} Board */

export const HISTORY_MS = 600_000;

/** @param {Board | undefined} last */
export async function fetchBoard(last) {
  const known = new Map(last?.feeds.map((feed) => [feed.uid, feed.history]));
  const after = Math.max(0, ...[...known.values()].map((history) => history.at(-1)?.[0] ?? 0));
  /** @type {Board} */
  const board = await (await request("GET", `board?after_ms=${after}`)).json();
  for (const feed of board.feeds) {
    const samples = [...(known.get(feed.uid) ?? []), ...feed.history];
    feed.history = samples.filter(([time]) => time > board.now_ms - HISTORY_MS);
  }
  return board;
}

/** @param {Feed} feed */
export function runs(feed) {
  return feed.state === "normal" || feed.state === "error";
}

/**
 * Changes a second that its sink takes.
 * @param {Feed} feed
 */
export function rate(feed) {
  return feed.history.at(-1)?.[2] ?? 0;
}
