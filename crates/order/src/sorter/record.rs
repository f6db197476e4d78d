//! A change as the sorter holds it, in memory and on disk.
//!
//! The form is no stored format: a spill file never outlives the process that wrote it.

use spanfeed_core::{ChangeRef, Op, Ts};

/// Ts, start ts or expiry, the lengths of key, value and old value, and flags.
const HEADER_BYTES: usize = 8 + 8 + 4 + 4 + 4 + 1;
const DELETE: u8 = 1;
const TRANSACTIONAL: u8 = 2;

/// The bytes of exactly one record.
#[derive(Clone, Copy)]
pub(super) struct Record<'a>(pub &'a [u8]);

pub(crate) fn size(change: &ChangeRef<'_>) -> usize {
    HEADER_BYTES + change.key.len() + change.value.len() + change.old_value.len()
}

#[inline]
pub(super) fn append(out: &mut Vec<u8>, change: &ChangeRef<'_>) {
    out.extend_from_slice(&header(change));
    out.extend_from_slice(change.key);
    out.extend_from_slice(change.value);
    out.extend_from_slice(change.old_value);
}

/// What comes before a record's key, value and old value.
#[inline]
pub(super) fn header(change: &ChangeRef<'_>) -> [u8; HEADER_BYTES] {
    let (kind, second_time) = match change.start_ts {
        Ts::ZERO => (0, change.expires_at),
        start_ts => (TRANSACTIONAL, start_ts.0),
    };
    let mut header = [0; HEADER_BYTES];
    header[..8].copy_from_slice(&change.ts.0.to_le_bytes());
    header[8..16].copy_from_slice(&second_time.to_le_bytes());
    header[16..20].copy_from_slice(&(change.key.len() as u32).to_le_bytes());
    header[20..24].copy_from_slice(&(change.value.len() as u32).to_le_bytes());
    header[24..28].copy_from_slice(&(change.old_value.len() as u32).to_le_bytes());
    header[28] = kind | if change.op == Op::Delete { DELETE } else { 0 };
    header
}

impl<'a> Record<'a> {
    /// The record that `bytes` begin with. They must have come from [`append`], checksummed.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Self {
        let lengths = length_at(bytes, 16) + length_at(bytes, 20) + length_at(bytes, 24);
        Self(&bytes[..HEADER_BYTES + lengths])
    }

    #[inline]
    pub fn ts(self) -> Ts {
        Ts(u64::from_le_bytes(field(self.0, 0)))
    }

    /// What orders transactional records of one ts: the start ts, then the key.
    #[inline]
    pub fn rank(self) -> ([u8; 8], &'a [u8]) {
        let start_ts = u64::from_le_bytes(field(self.0, 8));
        (start_ts.to_be_bytes(), &self.0[HEADER_BYTES..][..length_at(self.0, 16)])
    }

    /// Replaces `out` with the rank as bytes that compare in the same way. They are never empty.
    #[inline]
    pub fn write_rank(self, out: &mut Vec<u8>) {
        let (start_ts, key) = self.rank();
        out.clear();
        out.extend_from_slice(&start_ts);
        out.extend_from_slice(key);
    }

    #[inline]
    pub fn change(self) -> ChangeRef<'a> {
        let (key, values) = self.0[HEADER_BYTES..].split_at(length_at(self.0, 16));
        let (value, old_value) = values.split_at(length_at(self.0, 20));
        let flags = self.0[HEADER_BYTES - 1];
        let second_time = u64::from_le_bytes(field(self.0, 8));
        let op = if flags & DELETE == 0 { Op::Put } else { Op::Delete };
        let (expires_at, start_ts) =
            if flags & TRANSACTIONAL == 0 { (second_time, Ts::ZERO) } else { (0, Ts(second_time)) };
        ChangeRef { op, key, value, ts: self.ts(), expires_at, start_ts, old_value }
    }
}

#[inline]
pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the field lies within the header")
}

#[inline]
fn length_at(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(field(bytes, at)) as usize
}
