// The page that shows the source's changes as they happen.

import { Failure, request } from "./api.js";
import { html, patch, setText } from "./dom.js";
import { clock, count, readable, sentence, unixMsOf } from "./format.js";
import { heading, table } from "./parts.js";

/** @typedef {Partial<Record<`${"key" | "value"}${"" | "_base64"}`, string>>} KeyChange */
/** @typedef {Record<string, string | null>} Image */
/** @typedef {{db?: string, table?: string, query?: string, row?: Image, old?: Image}} TableChange */
/** @typedef {{op: string, ts: string} & KeyChange & TableChange} Change */

const ROWS_MAX = 100;
const DRAW_MS = 250;

/**
 * @param {import("./board.js").Feed} [feed] whose keys or tables to show, at once
 * @returns {import("./parts.js").Page}
 */
export function tailPage(feed) {
  const { mode = "raw", keyspace = "", format = "", start_key = "", end_key = "", filter } = feed?.options ?? {};
  const modes = ["raw", "txn", "table"].map((name) => html("option", { selected: name === mode }, name));
  const controls = {
    mode: html("select", { id: "mode" }, ...modes),
    keyspace: html("input", { id: "keyspace", value: keyspace, placeholder: "DEFAULT", spellcheck: "false" }),
    prefix: html("input", { id: "prefix", value: filter?.key_prefix ?? "", spellcheck: "false" }),
    tables: html("input", { id: "tables", value: feed?.tables.join(", "), placeholder: "*.*", spellcheck: "false" }),
  };
  const field = (/** @type {string} */ label, /** @type {HTMLElement} */ control) =>
    html("div", { class: "field" }, html("label", { for: control.id }, label), control);
  const prefixField = field("Key prefix", controls.prefix);
  const tablesField = field("Tables", controls.tables);
  const button = html("button", { class: "primary" }, "Start");
  const form = html(
    "form",
    { class: "card inline" },
    field("Mode", controls.mode),
    field("Keyspace", controls.keyspace),
    prefixField,
    tablesField,
    button,
  );
  const status = html("p", { class: "note" }, "It reads the source by itself, and holds up no feed.");
  const trouble = html("p", { class: "verdict bad", role: "alert" });
  const shown = html("div", { class: "card flush" });
  /** @type {AbortController | undefined} */
  let running;

  function showFields() {
    prefixField.hidden = controls.mode.value === "table";
    tablesField.hidden = !prefixField.hidden;
  }

  function buildQuery() {
    const source = { mode: controls.mode.value, keyspace: controls.keyspace.value };
    if (source.mode !== "table") {
      return new URLSearchParams({ ...source, format, start_key, end_key, prefix: controls.prefix.value });
    }
    const query = new URLSearchParams(source);
    // A rule of the feed's own may have a comma in it.
    const isUnchanged = feed && controls.tables.value === controls.tables.defaultValue;
    const rules = isUnchanged ? feed.tables : controls.tables.value.split(",");
    for (const rule of rules.filter((it) => it.trim())) query.append("rule", rule);
    return query;
  }

  async function follow() {
    const stop = (running = new AbortController());
    const query = buildQuery();
    const changeTable = query.get("mode") === "table" ? rowTable : keyTable;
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
  controls.mode.addEventListener("change", showFields);
  showFields();
  if (feed) void follow();
  const title = feed ? `Live tail of the ${mode === "table" ? "tables" : "keys"} of ${feed.id}` : "Live tail";
  const element = html("div", { class: "stack" }, heading(title), form, trouble, status, shown);
  return { title, element, close: () => running?.abort() };
}

/** @param {Change[]} latest */
function keyTable(latest) {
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

/** @param {Change[]} latest */
function rowTable(latest) {
  const row = (/** @type {Change} */ change) => ({
    key: "",
    cells: [
      clock(unixMsOf(change.ts)),
      html("span", { class: `badge ${change.row ? "flow" : "idle"}` }, change.op),
      html("code", {}, change.table ? `${change.db}.${change.table}` : change.db),
      html("code", {}, change.query ?? describeRow(change)),
    ],
  });
  return table("Changes", ["Time", "Op", "Table", "Row or statement"], latest.map(row));
}

/** @param {TableChange} change */
function describeRow({ row, old }) {
  const columns = Object.entries(row ?? old ?? {}).map(([name, value]) => {
    const was = old && old[name] !== value ? ` (was ${old[name] ?? "NULL"})` : "";
    return `${name}=${value ?? "NULL"}${was}`;
  });
  return columns.join(", ");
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
