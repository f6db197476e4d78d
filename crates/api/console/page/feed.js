// The page of one feed.

import { actionButton } from "./actions.js";
import { rate, runs } from "./board.js";
import { LAG, RATE, chart } from "./chart.js";
import { html } from "./dom.js";
import { count, dateAndClock, duration, unixMsOf } from "./format.js";
import { card, copyProgress, feedTone, figures, heading, livePage, noSuchFeed, prose, stateBadge } from "./parts.js";
import { spanMap, spanTable } from "./spans.js";

/** @typedef {import("./board.js").Feed} Feed */

/** @param {string} id */
export function feedPage(id) {
  return livePage(id, ({ feeds, nodes }) => {
    const feed = feeds.find((it) => it.id === id);
    if (!feed) return noSuchFeed(id);
    return [
      heading(id, stateBadge(feed), controls(feed)),
      diagnosis(feed),
      feedFigures(feed),
      html(
        "div",
        { class: "pair" },
        card("Lag", chart(feed.history, LAG, feedTone(feed))),
        card("Rate", chart(feed.history, RATE, "flow")),
      ),
      card("Spans", spanMap(feed.spans, nodes), spanTable(feed.spans, nodes)),
      card("Settings", settings(feed)),
    ];
  });
}

/** @param {Feed} feed */
function controls(feed) {
  const { id, state } = feed;
  return html(
    "div",
    { class: "buttons" },
    runs(feed) && actionButton("pause", id),
    state === "stopped" && actionButton("resume", id),
    html("a", { href: `#/feeds/${id}/edit`, class: "button" }, "Edit"),
    html("a", { href: `#/tail/${id}`, class: "button" }, "Tail"),
    actionButton("remove", id),
  );
}

/** @param {Feed} feed */
function diagnosis(feed) {
  const { cause, answer, next_step } = feed.explanation;
  const { error } = feed;
  return html(
    "section",
    { class: `diagnosis ${feedTone(feed)}`, "aria-label": "Why is it behind?" },
    cause !== "none" && html("h2", {}, "Why is it behind?"),
    html("p", { class: "answer" }, ...prose(answer)),
    next_step && html("p", {}, html("strong", {}, "Next step: "), ...prose(next_step)),
    error &&
      cause !== "error" &&
      html("p", {}, html("strong", {}, `Last error, on ${error.addr}: `), html("code", {}, error.message)),
    feed.state === "error" && actionButton("resume", feed.id, "Retry now"),
  );
}

/** @param {Feed} feed */
function feedFigures(feed) {
  const { checkpoint_ms, gc_seconds_left: left, explanation, options, state } = feed;
  const [date, time] = dateAndClock(checkpoint_ms).split(" ");
  const holdsNothing = state === "failed" || state === "finished";
  return figures([
    ["Lag", duration(explanation.lag_seconds), options.copying ? "since the copy began" : "behind PD's clock"],
    ["Rate", `${count(rate(feed))}/s`, "changes that the sink takes"],
    options.copying ? ["Checkpoint", "none yet", copyProgress(feed)] : ["Checkpoint", time ?? "", date],
    left === null
      ? ["GC hold", "–", holdsNothing ? "it holds nothing" : "the owner does not tell its gc-ttl"]
      : ["GC hold", left ? duration(left) : "run out", left ? "left, if it stood still" : "the source may collect"],
  ]);
}

/** @param {Feed} feed */
function settings({ sink_uri, target_ts, tables, options }) {
  const { mode, keyspace, format, start_key, end_key, delivery, rate_limit, filter } = options;
  const entries = Object.entries({
    Sink: sink_uri,
    Mode: mode,
    Keyspace: keyspace || "DEFAULT",
    Range: (start_key || end_key) && `${start_key}..${end_key} (${format})`,
    Tables: tables.join(", "),
    "Key prefix": filter.key_prefix,
    "Key pattern": filter.key_pattern,
    "Value pattern": filter.value_pattern,
    Delivery: delivery,
    "Rate limit": rate_limit ? `${rate_limit}/s` : "none",
    "Target ts": target_ts && `${target_ts} (${dateAndClock(unixMsOf(target_ts))})`,
  });
  const given = entries.flatMap(([name, value]) =>
    value ? [html("dt", {}, name), html("dd", {}, html("code", {}, value))] : [],
  );
  return html("dl", { class: "settings" }, ...given);
}
