// The page of all feeds.

import { rate, runs } from "./board.js";
import { LAG, RATE, sparkline } from "./chart.js";
import { html } from "./dom.js";
import { count, duration } from "./format.js";
import { copyProgress, empty, feedLink, feedTone, figures, heading } from "./parts.js";
import { livePage, prose, stateBadge, table } from "./parts.js";

/** @typedef {import("./board.js").Feed} Feed */

export function feedsPage() {
  return livePage("Feeds", ({ feeds, nodes }) => {
    const running = feeds.filter(runs);
    const troubled = feeds.filter(({ explanation }) => !["none", "paused"].includes(explanation.cause));
    const lags = running.map((feed) => feed.explanation.lag_seconds);
    return [
      heading("Feeds", html("a", { href: "#/new", class: "button primary" }, "New feed")),
      figures([
        ["Running", `${running.length} of ${feeds.length}`, `on ${nodes.length} node${nodes.length === 1 ? "" : "s"}`],
        ["Behind or broken", count(troubled.length), "not counting paused ones"],
        ["Highest lag", lags.length ? duration(Math.max(...lags)) : "–", "of a running feed"],
        ["Rate", `${count(feeds.reduce((sum, feed) => sum + rate(feed), 0))}/s`, "changes that sinks take"],
      ]),
      feeds.length
        ? html("div", { class: "card flush" }, table("Feeds", ["Feed", "State", "Lag", "Rate"], feeds.map(row)))
        : empty("There is no feed yet."),
    ];
  });
}

/** @param {Feed} feed */
function row(feed) {
  const { cause, answer, lag_seconds } = feed.explanation;
  const trend = (/** @type {string} */ now, /** @type {SVGElement} */ line) =>
    html("div", { class: "trend" }, html("span", {}, now), line);
  return {
    key: feed.uid,
    cells: [
      html(
        "div",
        { class: "name" },
        feedLink(feed.id),
        html("span", { class: "note" }, `${feed.options.mode} → ${feed.sink_uri}`),
        cause !== "none" && html("span", { class: `why ${feedTone(feed)}` }, ...prose(answer)),
      ),
      html("div", {}, stateBadge(feed), copyProgress(feed)),
      trend(duration(lag_seconds), sparkline(feed.history, LAG, feedTone(feed))),
      trend(`${count(rate(feed))}/s`, sparkline(feed.history, RATE, "flow")),
    ],
  };
}
