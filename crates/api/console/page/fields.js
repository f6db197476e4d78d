// A feed's settings as the fields of a form, and the request that their values make.

import { Failure } from "./api.js";
import { parseTs } from "./format.js";

/** @typedef {import("./board.js").Feed} Feed */
/** @typedef {Record<string, string>} Values by the field's name */
/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string} [hint]
 * @property {string} [placeholder]
 * @property {Record<string, string>} [choices] each one's label, by its value
 * @property {(values: Values) => boolean} [applies]
 * @property {(feed: Feed) => string | null} [of] for one that can be edited, its present value
 * @property {RegExp} [blamedBy] matches the node's refusals of it
 * @property {boolean} [isWide]
 */

const MASK = "xxxxx";
const NEVER = 2n ** 64n - 1n;
const FILTERS = ["key_prefix", "key_pattern", "value_pattern", "on_mismatch"];
/** The value of each is parameters for the sink's URI. */
const URI_FIELDS = ["file_format", "row_protocol", "key_protocol"];
const TS_HINT = "A ts, or a time such as 2026-01-31 09:30";

const hasKeys = (/** @type {Values} */ { mode }) => mode !== "table";
const FILES = /^(file|s3|gs|gcs|azure|azblob):/i;
const PULSAR = /^pulsar(\+\w+)?:/i;

/**
 * Whether the sink's URI has such a scheme, and leaves this parameter to a field.
 * @param {Values} values
 * @param {RegExp} scheme
 * @param {string} parameter
 */
const lacks = ({ sink_uri = "" }, scheme, parameter) =>
  scheme.test(sink_uri) && !new RegExp(`[?&]${parameter}=`).test(sink_uri);

/** @type {Record<string, Field[]>} */
export const GROUPS = {
  Feed: [
    {
      name: "changefeed_id",
      label: "Id",
      placeholder: "replica",
      hint: "Letters and digits, with single hyphens between them",
      blamedBy: /AlreadyExists|ChangefeedID/,
    },
    { name: "mode", label: "Mode", choices: { raw: "raw: RawKV", txn: "txn: TxnKV", table: "table: TiDB" } },
    {
      name: "sink_uri",
      label: "Sink URI",
      placeholder: "tikv://target:2379",
      hint: "tikv://, kafka://, pulsar://, mysql://, file://, s3://, gs://, azure://, redo:// or blackhole://",
      of: (feed) => feed.sink_uri,
      blamedBy: /SinkURI|InvalidConfig/,
      isWide: true,
    },
    {
      name: "file_format",
      label: "File format",
      choices: {
        "protocol=csv&include-commit-ts=true": "CSV, with each commit ts",
        "protocol=canal-json&enable-tidb-extension=true": "canal-json, with each commit ts",
        "protocol=parquet": "Parquet",
      },
      applies: (values) => lacks(values, FILES, "protocol"),
    },
    {
      name: "row_protocol",
      label: "Protocol of rows",
      choices: {
        "protocol=canal-json&enable-tidb-extension=true": "canal-json, with each commit ts",
        "protocol=canal-json": "canal-json, plain",
      },
      applies: (values) => !hasKeys(values) && lacks(values, PULSAR, "protocol"),
    },
    {
      name: "key_protocol",
      label: "Protocol of keys",
      choices: { "protocol=json": "json", "protocol=raw": "raw" },
      applies: (values) => hasKeys(values) && lacks(values, PULSAR, "protocol"),
    },
    {
      name: "target_data",
      label: "If the target, keys or tables change",
      choices: { refuse: "refuse to leave a gap", copy: "copy into an empty target", held: "the target holds their data" },
      applies: ({ is_edit }) => Boolean(is_edit),
      of: () => "refuse",
      blamedBy: /target-has-data/,
    },
  ],
  Changes: [
    {
      name: "start",
      label: "Start",
      choices: { "": "from now", copy: "with a copy of what is there", ts: "from an earlier time" },
    },
    {
      name: "start_ts",
      label: "Start ts",
      hint: TS_HINT,
      applies: ({ start }) => start === "ts",
      blamedBy: /start.ts/,
    },
    {
      name: "existing",
      label: "If the target is not empty",
      choices: { "": "refuse", keep: "keep its keys", replace: "replace its keys" },
      applies: ({ start, sink_uri = "" }) => start === "copy" && !FILES.test(sink_uri) && !PULSAR.test(sink_uri),
    },
    {
      name: "target_ts",
      label: "Target ts",
      placeholder: "none",
      hint: TS_HINT,
      of: (feed) => feed.target_ts,
      blamedBy: /target.ts/,
    },
    {
      name: "delivery",
      label: "Delivery",
      choices: { "": "the sink's default", eager: "eager", ordered: "ordered" },
      of: (feed) => feed.options.delivery,
      blamedBy: /delivery/,
    },
    {
      name: "rate_limit",
      label: "Rate limit",
      placeholder: "none",
      hint: "Changes a second (5000), or bytes (10MiB)",
      of: (feed) => feed.options.rate_limit,
      blamedBy: /a rate is/,
    },
  ],
  Keys: [
    { name: "keyspace", label: "Keyspace", placeholder: "DEFAULT" },
    {
      name: "format",
      label: "Range format",
      choices: { raw: "text", escaped: "text with C's escapes", hex: "hex" },
      applies: hasKeys,
    },
    { name: "start_key", label: "Start key", applies: hasKeys, blamedBy: /Invalid key|larger or equal/ },
    { name: "end_key", label: "End key", applies: hasKeys, blamedBy: /Invalid key|larger or equal/ },
    { name: "key_prefix", label: "Key prefix", applies: hasKeys, of: (feed) => feed.options.filter.key_prefix },
    {
      name: "key_pattern",
      label: "Key pattern",
      applies: hasKeys,
      of: (feed) => feed.options.filter.key_pattern,
      blamedBy: /key-pattern/,
    },
    {
      name: "value_pattern",
      label: "Value pattern",
      applies: hasKeys,
      of: (feed) => feed.options.filter.value_pattern,
      blamedBy: /value-pattern/,
    },
    {
      name: "on_mismatch",
      label: "A put that fails it",
      choices: { delete: "becomes a delete", drop: "is dropped, and leaves the older value" },
      applies: (values) => hasKeys(values) && Boolean(values.value_pattern),
      of: (feed) => feed.options.filter.on_mismatch ?? "delete",
    },
    {
      name: "tables",
      label: "Tables",
      placeholder: "*.*",
      hint: "Rules such as shop.*, !shop.cart",
      applies: (values) => !hasKeys(values),
      of: (feed) => feed.tables.join(", "),
    },
  ],
};

/**
 * The body of a request. A failure's code is the name of the field at fault.
 * @param {Values} given for a new feed the fields that are filled in, and otherwise those that have changed
 * @param {Feed} [feed]
 */
export function bodyOf({ start, start_ts, target_ts, rate_limit, tables, target_data, ...given }, feed) {
  const entries = Object.entries(given);
  /** @type {Record<string, unknown>} */
  const body = Object.fromEntries(entries.filter(([name]) => ![...FILTERS, ...URI_FIELDS].includes(name)));
  const parameters = URI_FIELDS.map((name) => given[name]).find(Boolean);
  if (parameters) body.sink_uri = `${given.sink_uri}${given.sink_uri?.includes("?") ? "&" : "?"}${parameters}`;
  body.filter = Object.fromEntries(entries.filter(([name]) => FILTERS.includes(name)));
  if (!feed && !/^[a-z\d]+(-[a-z\d]+)*$/i.test(given.changefeed_id ?? "")) {
    throw new Failure("an id is letters and digits, with single hyphens between them", 0, "changefeed_id");
  }
  if (feed?.sink_uri.includes(MASK) && given.sink_uri?.includes(MASK)) {
    throw new Failure(`type the URI's secrets again, in place of ${MASK}`, 0, "sink_uri");
  }
  if (start === "copy" || target_data === "copy") body.copy = true;
  if (target_data === "held") body.target_has_data = true;
  if (start === "ts") body.start_ts = ts("start_ts", start_ts ?? "");
  if (target_ts !== undefined) body.target_ts = target_ts ? ts("target_ts", target_ts) : NEVER;
  if (rate_limit !== undefined) body.rate_limit = rate_limit || "none";
  if (tables !== undefined) body.config = { filter: { rules: (tables || "*.*").split(/\s*,\s*/).filter(Boolean) } };
  return body;
}

/**
 * @param {string} name
 * @param {string} text
 */
function ts(name, text) {
  const parsed = parseTs(text);
  if (!parsed || parsed > NEVER) throw new Failure(`${name.replace("_", " ")}: expected a ts or a time`, 0, name);
  return parsed;
}
