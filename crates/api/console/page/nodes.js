// The page of the cluster's nodes.

import { html } from "./dom.js";
import { count } from "./format.js";
import { empty, feedLink, heading, livePage, table } from "./parts.js";

/** @typedef {import("./board.js").Feed} Feed */
/** @typedef {import("./board.js").BoardNode} BoardNode */

const COLUMNS = ["Node", "Role", "Release", "Spans", "Regions", "Load", "Feeds"];

export function nodesPage() {
  return livePage("Nodes", ({ feeds, nodes }) => {
    const rows = nodes.map((node) => row(node, feeds));
    return [
      heading("Nodes"),
      html("div", { class: "card flush" }, table("Nodes", COLUMNS, rows)),
      !nodes.some((node) => node.is_owner) && empty("There is no owner just now. Running spans go on meanwhile."),
    ];
  });
}

/**
 * @param {BoardNode} node
 * @param {Feed[]} feeds
 */
function row(node, feeds) {
  const spansOf = (/** @type {Feed} */ feed) => feed.spans.filter((span) => span.node === node.id);
  const spans = feeds.flatMap(spansOf);
  const links = feeds.filter((feed) => spansOf(feed).length).map((feed) => feedLink(feed.id));
  return {
    key: node.id,
    cells: [
      html("div", { class: "name" }, html("strong", {}, node.address), html("span", { class: "note" }, node.id)),
      node.is_owner ? html("span", { class: "badge flow" }, "owner") : "–",
      node.release,
      count(spans.length),
      count(spans.reduce((sum, span) => sum + span.regions, 0)),
      `${count(spans.reduce((sum, span) => sum + (span.load ?? 0), 0))}/s`,
      links.length ? html("div", { class: "links" }, ...links) : "–",
    ],
  };
}
