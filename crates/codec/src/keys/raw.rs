//! The user's key and value untouched, with the rest in headers as text. A delete is a tombstone,
//! so a compacted topic mirrors the range.

use std::sync::Arc;

use spanfeed_core::{ChangeRef, Keyspace, Op, Ts};

use super::format::{Event, Format, Protocol};
use super::hash;
use crate::message::{Message, Messages};

pub(super) static PROTOCOL: Protocol = Protocol {
    names: &["raw"],
    configure: |_| Ok(Arc::new(Raw)),
    resolved_has_key: false,
    claim_keeps_key: true,
    recognises: |message| message.header(TS).is_some(),
    decode,
};

const TS: &str = "ts";
const EXPIRES_AT: &str = "expires_at";
const START_TS: &str = "start_ts";
/// The one header that holds bytes, and not text.
pub const OLD_VALUE: &str = "old_value";
pub const CLAIM: &str = "claim_check";
/// Present only on resolved messages, which have neither key nor value.
const OP: &str = "op";
const RESOLVED: &[u8] = b"resolved";

struct Raw;

impl Format for Raw {
    #[inline]
    fn hash(&self, _: Keyspace, key: &[u8]) -> u32 {
        hash::java_client(key)
    }

    #[inline]
    fn data_size_bound(&self, change: ChangeRef<'_>) -> usize {
        change.key.len() + change.value.len() + change.old_value.len()
    }

    fn write(&self, _: Keyspace, change: ChangeRef<'_>, claim: Option<&str>, out: &mut Messages) {
        out.keys.extend_from_slice(change.key);
        out.values.extend_from_slice(claim.map_or(change.value, str::as_bytes));
        push_number(out, TS, change.ts.0);
        if change.op == Op::Put && change.expires_at != 0 {
            push_number(out, EXPIRES_AT, change.expires_at);
        }
        if change.start_ts > Ts::ZERO {
            push_number(out, START_TS, change.start_ts.0);
        }
        if let Some(location) = claim {
            out.header(CLAIM, location.as_bytes());
        } else if !change.old_value.is_empty() {
            out.header(OLD_VALUE, change.old_value);
        }
        out.end(true, change.op == Op::Put || claim.is_some());
    }

    #[inline]
    fn extend(&self, _: Keyspace, _: ChangeRef<'_>, _: usize, _: &mut Messages) -> bool {
        false
    }

    fn write_resolved(&self, ts: Ts, out: &mut Messages) {
        push_number(out, TS, ts.0);
        out.header(OP, RESOLVED);
        out.end(false, false);
    }
}

fn decode(message: &Message<'_>, each: &mut dyn FnMut(Event<'_>)) -> Result<(), String> {
    let ts = Ts(read_number(message, TS)?.ok_or("it has no ts header")?);
    let expires_at = read_number(message, EXPIRES_AT)?.unwrap_or(0);
    let start_ts = Ts(read_number(message, START_TS)?.unwrap_or(0));
    let old_value = message.header(OLD_VALUE).unwrap_or_default();
    each(match (message.key, message.value, message.header(CLAIM)) {
        (None, ..) if message.header(OP) == Some(RESOLVED) => Event::Resolved(ts),
        (None, ..) => return Err("it has no key".into()),
        (_, _, Some(location)) => {
            Event::Claim(str::from_utf8(location).map_err(|_| "its claim check is not text")?)
        }
        (Some(key), None, None) => {
            Event::Change(ChangeRef { start_ts, old_value, ..ChangeRef::delete(key, ts) })
        }
        (Some(key), Some(value), None) => Event::Change(ChangeRef {
            expires_at,
            start_ts,
            old_value,
            ..ChangeRef::put(key, value, ts)
        }),
    });
    Ok(())
}

fn push_number(out: &mut Messages, name: &'static str, number: u64) {
    out.header(name, itoa::Buffer::new().format(number).as_bytes());
}

fn read_number(message: &Message<'_>, name: &str) -> Result<Option<u64>, String> {
    let number = |text| str::from_utf8(text).ok()?.parse().ok();
    let read = |text| number(text).ok_or_else(|| format!("the {name} header is not a number"));
    message.header(name).map(read).transpose()
}
