//! One JSON object for each event, as `watch --output json` prints it.
//!
//! Bytes that are not UTF-8 go in `key_base64`, `value_base64` and `old_value_base64`. Timestamps are
//! strings, because they do not fit a JSON reader's numbers.

use std::sync::Arc;

use serde::Deserialize;
use spanfeed_core::{ChangeRef, Keyspace, Op, Ts};
use spanfeed_schema::text::write_integer;

use super::format::{Event, Format, Protocol};
use super::hash;
use crate::message::{Message, Messages};
use crate::text::{read_base64, read_json, write_base64, write_string};

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["json"],
    configure: |_| Ok(Arc::new(Json)),
    resolved_has_key: false,
    claim_keeps_key: true,
    recognises: |message| message.value.is_some_and(|value| value.starts_with(b"{")),
    decode,
};

/// One object a message, keyed by the user key.
struct Json;

#[derive(Deserialize)]
struct Object {
    op: String,
    ts: String,
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    old_value: Option<String>,
    old_value_base64: Option<String>,
    start_ts: Option<String>,
    claim_check: Option<String>,
    #[serde(default)]
    expires_at: u64,
}

/// Appends one object, without a newline.
pub fn write_change(out: &mut Vec<u8>, change: ChangeRef<'_>) {
    write_object(out, change, None);
}

/// Appends one object, without a newline.
pub fn write_resolved(out: &mut Vec<u8>, ts: Ts) {
    out.extend_from_slice(br#"{"op":"resolved","ts":""#);
    write_integer(out, ts.0);
    out.extend_from_slice(br#""}"#);
}

impl Format for Json {
    #[inline]
    fn hash(&self, _: Keyspace, key: &[u8]) -> u32 {
        hash::java_client(key)
    }

    #[inline]
    fn data_size_bound(&self, change: ChangeRef<'_>) -> usize {
        let size = change.key.len() + change.value.len() + change.old_value.len();
        let count =
            |bytes: &[u8]| bytes.iter().filter(|b| matches!(b, ..b' ' | b'"' | b'\\')).count();
        let escapes = count(change.key) + count(change.value) + count(change.old_value);
        change.key.len() + size + size / 3 + 5 * escapes
    }

    fn write(&self, _: Keyspace, change: ChangeRef<'_>, claim: Option<&str>, out: &mut Messages) {
        out.keys.extend_from_slice(change.key);
        write_object(&mut out.values, change, claim);
        out.end(true, true);
    }

    #[inline]
    fn extend(&self, _: Keyspace, _: ChangeRef<'_>, _: usize, _: &mut Messages) -> bool {
        false
    }

    fn write_resolved(&self, ts: Ts, out: &mut Messages) {
        write_resolved(&mut out.values, ts);
        out.end(false, true);
    }
}

fn decode(message: &Message<'_>, each: &mut dyn FnMut(Event<'_>)) -> Result<(), String> {
    let object: Object = read_json("the value", message.value.unwrap_or_default())?;
    let ts = Ts(object.ts.parse().map_err(|_| "ts is not a timestamp")?);
    let key = read_bytes("key", object.key, object.key_base64);
    let start_ts = object.start_ts.map_or(Ok(0), |text| text.parse());
    let start_ts = Ts(start_ts.map_err(|_| "start_ts is not a timestamp")?);
    let old_value = &match (object.old_value, object.old_value_base64) {
        (None, None) => Vec::new(),
        (text, base64) => read_bytes("old_value", text, base64)?,
    };
    match (&*object.op, &object.claim_check) {
        ("resolved", _) => each(Event::Resolved(ts)),
        ("put" | "delete", Some(location)) => each(Event::Claim(location)),
        ("put", None) => {
            let key = key?;
            let value = read_bytes("value", object.value, object.value_base64)?;
            let expires_at = object.expires_at;
            let put = ChangeRef::put(&key, &value, ts);
            each(Event::Change(ChangeRef { expires_at, start_ts, old_value, ..put }));
        }
        ("delete", None) => {
            each(Event::Change(ChangeRef { start_ts, old_value, ..ChangeRef::delete(&key?, ts) }))
        }
        _ => return Err("op is none of put, delete and resolved".into()),
    }
    Ok(())
}

fn write_object(out: &mut Vec<u8>, change: ChangeRef<'_>, claim: Option<&str>) {
    let put = change.op == Op::Put;
    out.extend_from_slice(if put { br#"{"op":"put""# } else { br#"{"op":"delete""# });
    write_bytes(out, "key", change.key);
    match claim {
        Some(location) => write_bytes(out, "claim_check", location.as_bytes()),
        None if put => write_bytes(out, "value", change.value),
        None => {}
    }
    if claim.is_none() && !change.old_value.is_empty() {
        write_bytes(out, "old_value", change.old_value);
    }
    out.extend_from_slice(br#","ts":""#);
    write_integer(out, change.ts.0);
    if change.start_ts > Ts::ZERO {
        out.extend_from_slice(br#"","start_ts":""#);
        write_integer(out, change.start_ts.0);
    }
    out.push(b'"');
    if put && change.expires_at != 0 {
        out.extend_from_slice(br#","expires_at":"#);
        write_integer(out, change.expires_at);
    }
    out.push(b'}');
}

fn write_bytes(out: &mut Vec<u8>, field: &str, bytes: &[u8]) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(field.as_bytes());
    if let Ok(text) = str::from_utf8(bytes) {
        out.extend_from_slice(b"\":");
        write_string(out, text);
    } else {
        out.extend_from_slice(b"_base64\":\"");
        write_base64(out, bytes);
        out.push(b'"');
    }
}

fn read_bytes(
    field: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Vec<u8>, String> {
    match (text, base64) {
        (Some(text), None) => Ok(text.into_bytes()),
        (None, Some(base64)) => read_base64(field, &base64),
        _ => Err(format!("it needs one of {field} and {field}_base64")),
    }
}
