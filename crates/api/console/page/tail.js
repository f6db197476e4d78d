// The page that shows the source's changes as they happen.

import { Failure, request } from "./api.js";
import { html, patch, setText } from "./dom.js";
import { clock, count, readable, sentence, unixMsOf } from "./format.js";
import { heading, table } from "./parts.js";

/** @typedef {{op: string, ts: string} & Partial<Record<`${"key" | "value"}${"" | "_base64"}`, string>>} Change */

const ROWS_MAX = 100;
const DRAW_MS = 250;

/**
 * @param {import("./board.js").Feed} [feed] whose keys to show, at once
 * @returns {import("./parts.js").Page}
 */
export function tailPage(feed) {
  const { mode = "raw", keyspace = "", format = "", start_key = "", end_key = "", filter } = feed?.options ?? {};
  const modes = ["raw", "txn"].map((name) => html("option", { selected: name === mode }, name));
  const controls = {
    mode: html("select", { id: "mode" }, ...modes),
    keyspace: html("input", { id: "keyspace", value: keyspace, placeholder: "DEFAULT", spellcheck: "false" }),
    prefix: html("input", { id: "prefix", value: filter?.key_prefix ?? "", spellcheck: "false" }),
  };
  const field = (/** @type {string} */ label, /** @type {HTMLElement} */ control) =>
    html("div", { class: "field" }, html("label", { for: control.id }, label), control);
  const button = html("button", { class: "primary" }, "Start");
  const form = html(
    "form",
    { class: "card inline" },
    field("Mode", controls.mode),
    field("Keyspace", controls.keyspace),
    field("Key prefix", controls.prefix),
    button,
  );
  const status = html("p", { class: "note" }, "It reads the source by itself, and holds up no feed.");
  const trouble = html("p", { class: "verdict bad", role: "alert" });
  const shown = html("div", { class: "card flush" });
  /** @type {AbortController | undefined} */
  let running;

  async function follow() {
    const stop = (running = new AbortController());
    const values = Object.entries(controls).map(([name, control]) => [name, control.value]);
    const query = new URLSearchParams({ format, start_key, end_key, ...Object.fromEntries(values) });
    /** @type {Change[]} */
    const latest = [];
    let seen = 0;
    const draw = () => {
      patch(shown, html("div", {}, seen > 0 && changeTable(latest)));
      const rest = seen > ROWS_MAX ? `, of which the last ${ROWS_MAX} are shown` : "";
      const idle = running ? "Waiting for changes. They come in commit order, a few seconds late." : "No change came.";
      setText(status, seen ? `${count(seen)} so far${rest}.` : idle);
    };
    const timer = setInterval(draw, DRAW_MS);
    [button.textContent, trouble.textContent] = ["Stop", ""];
    try {
      for await (const change of changes(query, stop.signal)) {
        seen += 1;
        if (latest.unshift(change) > ROWS_MAX) latest.pop();
      }
    } catch (thrown) {
      if (!stop.signal.aborted) trouble.textContent = sentence(Failure.from(thrown).message);
    }
    clearInterval(timer);
    [button.textContent, running] = ["Start", undefined];
    draw();
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (running) running.abort();
    else void follow();
  });
  if (feed) void follow();
  const title = feed ? `Live tail of the keys of ${feed.id}` : "Live tail";
  const element = html("div", { class: "stack" }, heading(title), form, trouble, status, shown);
  return { title, element, close: () => running?.abort() };
}

/** @param {Change[]} latest */
function changeTable(latest) {
  const row = (/** @type {Change} */ change) => ({
    key: "",
    cells: [
      clock(unixMsOf(change.ts)),
      html("span", { class: `badge ${change.op === "put" ? "flow" : "idle"}` }, change.op),
      html("code", {}, readable(change.key, change.key_base64)),
      html("code", {}, readable(change.value, change.value_base64)),
    ],
  });
  return table("Changes", ["Time", "Op", "Key", "Value"], latest.map(row));
}

/**
 * Reads the Server-Sent Events itself, because EventSource cannot send the token.
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Change>}
 */
async function* changes(query, signal) {
  const { body } = await request("GET", `watch?${query}`, { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const chunk = await reader?.read().catch(() => undefined);
    if (chunk?.value === undefined) throw new Failure("the node has ended the stream");
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines.filter((it) => it.startsWith("data: "))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error_msg) throw Failure.of(event, 0);
      if (event.op !== "resolved") yield event;
    }
  }
}
