//! TiKV-CDC's open protocol: several changes a message.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;
use spanfeed_core::{ChangeRef, Keyspace, Op, Ts};
use spanfeed_schema::text::write_integer;

use super::format::{Event, Format, Protocol};
use super::hash;
use crate::framing::{self, VERSION, framed, next_frame};
use crate::message::{Message, Messages};
use crate::text::{read_base64, read_json, write_base64, write_string};

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["open-protocol", "default"],
    configure: |_| Ok(Arc::new(Open)),
    resolved_has_key: true,
    claim_keeps_key: false,
    recognises: |message| message.key.is_some_and(|key| key.starts_with(&VERSION)),
    decode,
};

struct Open;

#[derive(Deserialize)]
struct Key<'a> {
    ts: u64,
    t: u8,
    #[serde(default, borrow)]
    k: Cow<'a, str>,
    #[serde(default)]
    sts: u64,
    /// 1 if `k` has no keyspace prefix.
    api: Option<u8>,
    ccl: Option<String>,
}

#[derive(Deserialize)]
struct Value<'a> {
    op: u8,
    #[serde(default, borrow)]
    v: Cow<'a, str>,
    #[serde(default, borrow)]
    ov: Cow<'a, str>,
    #[serde(default)]
    ex: u64,
}

impl Format for Open {
    /// As TiKV-CDC chooses.
    #[inline]
    fn hash(&self, keyspace: Keyspace, key: &[u8]) -> u32 {
        hash::murmur3(keyspace, key)
    }

    #[inline]
    fn data_size_bound(&self, change: ChangeRef<'_>) -> usize {
        let size = change.key.len() + change.value.len() + change.old_value.len();
        size + size / 3
    }

    fn write(
        &self,
        keyspace: Keyspace,
        change: ChangeRef<'_>,
        claim: Option<&str>,
        out: &mut Messages,
    ) {
        out.keys.extend_from_slice(&VERSION);
        write_change(out, keyspace, change, claim);
        out.end(true, true);
    }

    #[inline]
    fn extend(
        &self,
        keyspace: Keyspace,
        change: ChangeRef<'_>,
        size_max: usize,
        out: &mut Messages,
    ) -> bool {
        out.extend_last(size_max, |out| write_change(out, keyspace, change, None))
    }

    fn write_resolved(&self, ts: Ts, out: &mut Messages) {
        framing::write_resolved(ts, out);
    }
}

/// Appends one K and one V.
#[inline]
fn write_change(
    out: &mut Messages,
    keyspace: Keyspace,
    change: ChangeRef<'_>,
    claim: Option<&str>,
) {
    framed(&mut out.keys, |out| {
        out.extend_from_slice(br#"{"ts":"#);
        write_integer(out, change.ts.0);
        out.extend_from_slice(br#","k":""#);
        write_wire_key(out, keyspace, change.key);
        out.extend_from_slice(br#"","t":4"#);
        if change.start_ts > Ts::ZERO {
            out.extend_from_slice(br#","sts":"#);
            write_integer(out, change.start_ts.0);
            if keyspace == Keyspace::V1Txn {
                out.extend_from_slice(br#","api":1"#);
            }
        }
        if let Some(location) = claim {
            out.extend_from_slice(br#","ccl":"#);
            write_string(out, location);
        }
        out.push(b'}');
    });
    framed(&mut out.values, |out| {
        // A claim has no V: a consumer that knows no claims would take any V for the real value.
        if claim.is_some() {
            return;
        }
        out.extend_from_slice(if change.op == Op::Put { br#"{"op":1"# } else { br#"{"op":2"# });
        if !change.value.is_empty() {
            out.extend_from_slice(br#","v":""#);
            write_base64(out, change.value);
            out.push(b'"');
        }
        if !change.old_value.is_empty() {
            out.extend_from_slice(br#","ov":""#);
            write_base64(out, change.old_value);
            out.push(b'"');
        }
        if change.expires_at != 0 {
            out.extend_from_slice(br#","ex":"#);
            write_integer(out, change.expires_at);
        }
        out.push(b'}');
    });
}

fn decode(message: &Message<'_>, each: &mut dyn FnMut(Event<'_>)) -> Result<(), String> {
    let keys =
        message.key.and_then(|key| key.strip_prefix(&VERSION)).filter(|keys| !keys.is_empty());
    let mut keys = keys.ok_or("the key does not start with version 1 and an event")?;
    let mut values = message.value.unwrap_or_default();
    while !keys.is_empty() {
        let key: Key = read_json("an event's key", next_frame(&mut keys)?)?;
        let value = next_frame(&mut values)?;
        match (key.t, &key.ccl) {
            (3, _) => each(Event::Resolved(Ts(key.ts))),
            (4, Some(location)) => each(Event::Claim(location)),
            (4, None) => {
                let Value { op, v, ov, ex } = read_json("an event's value", value)?;
                let wire_key = read_base64("k", &key.k)?;
                let value = read_base64("v", &v)?;
                let user_key = match (key.api, &wire_key[..]) {
                    (Some(1), user_key) | (_, [b'r' | b'x', _, _, _, user_key @ ..]) => user_key,
                    _ => return Err("k has no API V2 keyspace prefix".into()),
                };
                let start_ts = Ts(key.sts);
                let old_value = &read_base64("ov", &ov)?;
                let change = match op {
                    1 => ChangeRef::put(user_key, &value, Ts(key.ts)),
                    2 => ChangeRef::delete(user_key, Ts(key.ts)),
                    _ => return Err(format!("op is {op}, which is neither 1 nor 2")),
                };
                each(Event::Change(ChangeRef { expires_at: ex, start_ts, old_value, ..change }));
            }
            (t, _) => return Err(format!("t is {t}, which is neither 3 nor 4")),
        }
    }
    if values.is_empty() { Ok(()) } else { Err("the value has more events than the key".into()) }
}

/// Base64 works in threes, so the prefix borrows two bytes and the rest needs no copy.
#[inline]
fn write_wire_key(out: &mut Vec<u8>, keyspace: Keyspace, key: &[u8]) {
    let Keyspace::V2([a, b, c, d]) = keyspace else { return write_base64(out, key) };
    let (borrowed, rest) = key.split_at(key.len().min(2));
    let mut head = [a, b, c, d, 0, 0];
    head[4..4 + borrowed.len()].copy_from_slice(borrowed);
    write_base64(out, &head[..4 + borrowed.len()]);
    write_base64(out, rest);
}
