//! TiKV-CDC's open protocol. With every number of the framing as 8 big-endian bytes:
//!
//! ```text
//! key   = 1, len(K1), K1, ..., len(Kn), Kn
//! value =    len(V1), V1, ..., len(Vn), Vn
//! ```

use std::borrow::Cow;

use serde::Deserialize;
use spanfeed_core::{ChangeRef, Keyspace, Op, Ts};

use crate::{Event, Message, Messages, read_base64, read_json};
use crate::{write_base64, write_number, write_string};

pub(crate) const VERSION: [u8; 8] = 1u64.to_be_bytes();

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

pub fn push_change(
    out: &mut Messages,
    keyspace: Keyspace,
    change: ChangeRef<'_>,
    claim: Option<&str>,
) {
    out.keys.extend_from_slice(&VERSION);
    write_change(out, keyspace, change, claim);
    out.end(true, true);
}

/// Appends one K and one V.
#[inline]
pub fn write_change(
    out: &mut Messages,
    keyspace: Keyspace,
    change: ChangeRef<'_>,
    claim: Option<&str>,
) {
    framed(&mut out.keys, |out| {
        out.extend_from_slice(br#"{"ts":"#);
        write_number(out, change.ts.0);
        out.extend_from_slice(br#","k":""#);
        write_wire_key(out, keyspace, change.key);
        out.extend_from_slice(br#"","t":4"#);
        if change.start_ts > Ts::ZERO {
            out.extend_from_slice(br#","sts":"#);
            write_number(out, change.start_ts.0);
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
            write_number(out, change.expires_at);
        }
        out.push(b'}');
    });
}

pub fn push_resolved(out: &mut Messages, ts: Ts) {
    out.keys.extend_from_slice(&VERSION);
    framed(&mut out.keys, |out| {
        out.extend_from_slice(br#"{"ts":"#);
        write_number(out, ts.0);
        out.extend_from_slice(br#","t":3}"#);
    });
    framed(&mut out.values, |_| ());
    out.end(true, true);
}

pub fn decode(message: &Message<'_>, each: &mut impl FnMut(Event<'_>)) -> Result<(), String> {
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
                let (wire_key, value) = (read_base64("k", &key.k)?, read_base64("v", &v)?);
                let user_key = match (key.api, &wire_key[..]) {
                    (Some(1), user_key) | (_, [b'r' | b'x', _, _, _, user_key @ ..]) => user_key,
                    _ => return Err("k has no API V2 keyspace prefix".into()),
                };
                let (start_ts, old_value) = (Ts(key.sts), &read_base64("ov", &ov)?);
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

#[inline]
pub(crate) fn framed(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 8]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u64;
    out[start - 8..start].copy_from_slice(&length.to_be_bytes());
}

pub(crate) fn next_frame<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], &'static str> {
    let cut = bytes.split_first_chunk().and_then(|(length, rest)| {
        rest.split_at_checked(usize::try_from(u64::from_be_bytes(*length)).ok()?)
    });
    let (frame, rest) = cut.ok_or("an event is cut short")?;
    *bytes = rest;
    Ok(frame)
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
