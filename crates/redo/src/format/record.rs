//! One change in a block.

use spanfeed_core::{ChangeRef, Op, Ts};

/// The low bits of the first byte. The other values are unused.
const KIND: u8 = 0x0f;
const PUT: u8 = 0;
const DELETE: u8 = 1;
const REPEAT: u8 = 0x10;
const HAS_EXPIRY: u8 = 0x20;
const HAS_START_TS: u8 = 0x40;
const HAS_OLD_VALUE: u8 = 0x80;

/// The flags, the commit ts, and the lengths of the key and the value.
const FIXED_BYTES: usize = 1 + 8 + 4 + 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record<'a> {
    pub change: ChangeRef<'a>,
    /// An earlier file has this change. It is here again only on its way to the sink.
    pub repeat: bool,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn size(&self) -> usize {
        let ChangeRef { key, value, expires_at, start_ts, old_value, .. } = self.change;
        let times = 8 * (usize::from(expires_at != 0) + usize::from(start_ts != Ts::ZERO));
        let old = if old_value.is_empty() { 0 } else { 4 + old_value.len() };
        FIXED_BYTES + key.len() + value.len() + times + old
    }

    #[inline]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let ChangeRef { op, key, value, ts, expires_at, start_ts, old_value } = self.change;
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let flags = (if op == Op::Put { PUT } else { DELETE })
            | flag(REPEAT, self.repeat)
            | flag(HAS_EXPIRY, expires_at != 0)
            | flag(HAS_START_TS, start_ts != Ts::ZERO)
            | flag(HAS_OLD_VALUE, !old_value.is_empty());
        out.push(flags);
        out.extend_from_slice(&ts.0.to_le_bytes());
        for time in [expires_at, start_ts.0] {
            if time != 0 {
                out.extend_from_slice(&time.to_le_bytes());
            }
        }
        let mut append = |bytes: &[u8]| {
            out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            out.extend_from_slice(bytes);
        };
        append(key);
        append(value);
        if !old_value.is_empty() {
            append(old_value);
        }
    }

    /// The record that `bytes` begin with, and what follows it.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&flags, mut rest) = bytes.split_first()?;
        let op = match flags & KIND {
            PUT => Op::Put,
            DELETE => Op::Delete,
            _ => return None,
        };
        let ts = Ts(number(&mut rest)?);
        let expires_at = if flags & HAS_EXPIRY != 0 { number(&mut rest)? } else { 0 };
        let start_ts = Ts(if flags & HAS_START_TS != 0 { number(&mut rest)? } else { 0 });
        let key = field(&mut rest)?;
        let value = field(&mut rest)?;
        let old_value = if flags & HAS_OLD_VALUE != 0 { field(&mut rest)? } else { &[] };
        let change = ChangeRef { op, key, value, ts, expires_at, start_ts, old_value };
        Some((Self { change, repeat: flags & REPEAT != 0 }, rest))
    }
}

#[inline]
fn number(rest: &mut &[u8]) -> Option<u64> {
    rest.split_off(..8)?.try_into().ok().map(u64::from_le_bytes)
}

#[inline]
fn field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
    rest.split_off(..length as usize)
}
