//! A change as the sorter holds it, in memory and on disk.
//!
//! The form is no stored format: a spill file never outlives the process that wrote it.

use spanfeed_core::{ChangeRef, Op, Ts};

/// Ts, expiry, key length, value length, operation.
const HEADER_BYTES: usize = 8 + 8 + 4 + 4 + 1;

/// The bytes of exactly one record.
#[derive(Clone, Copy)]
pub(super) struct Record<'a>(pub &'a [u8]);

pub(crate) fn size(change: &ChangeRef<'_>) -> usize {
    HEADER_BYTES + change.key.len() + change.value.len()
}

#[inline]
pub(super) fn append(out: &mut Vec<u8>, change: &ChangeRef<'_>) {
    out.extend_from_slice(&change.ts.0.to_le_bytes());
    out.extend_from_slice(&change.expires_at.to_le_bytes());
    out.extend_from_slice(&(change.key.len() as u32).to_le_bytes());
    out.extend_from_slice(&(change.value.len() as u32).to_le_bytes());
    out.push(u8::from(change.op == Op::Delete));
    out.extend_from_slice(change.key);
    out.extend_from_slice(change.value);
}

impl<'a> Record<'a> {
    /// The record that `bytes` begin with. They must have come from [`append`], checksummed.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Self {
        Self(&bytes[..HEADER_BYTES + length_at(bytes, 16) + length_at(bytes, 20)])
    }

    #[inline]
    pub fn ts(self) -> Ts {
        Ts(u64::from_le_bytes(field(self.0, 0)))
    }

    #[inline]
    pub fn change(self) -> ChangeRef<'a> {
        let (key, value) = self.0[HEADER_BYTES..].split_at(length_at(self.0, 16));
        let op = if self.0[HEADER_BYTES - 1] == 0 { Op::Put } else { Op::Delete };
        ChangeRef {
            op,
            key,
            value,
            ts: self.ts(),
            expires_at: u64::from_le_bytes(field(self.0, 8)),
        }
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
