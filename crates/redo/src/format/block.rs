//! A file of changes: a signature, then blocks of whole records.

use super::{Checksum, VERSION};

pub(crate) const SIGNATURE: [u8; 8] = [b'S', b'F', b'R', b'E', b'D', b'O', VERSION as u8, 0];
/// A block holds no more than this of records, unless it holds only one.
pub(crate) const BLOCK_BYTES: usize = 60 << 10;
/// The checksum, the stored length, the length of the records, and the compression.
pub(crate) const HEAD_BYTES: usize = 4 + 4 + 4 + 1;

const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// LZ4 cannot make more than this of one byte, so a forged length cannot make us allocate freely.
const LZ4_GROWTH_MAX: usize = 255;

/// Appends `records` to `out` as one block.
pub(crate) fn pack(records: &[u8], lz4: bool, out: &mut Vec<u8>) {
    let head = out.len();
    let body = out.len() + HEAD_BYTES;
    let mut packed = None;
    if lz4 {
        out.resize(body + lz4_flex::block::get_maximum_output_size(records.len()), 0);
        let length = lz4_flex::block::compress_into(records, &mut out[body..]);
        packed = length.ok().filter(|&length| length < records.len());
    }
    out.resize(body + packed.unwrap_or(0), 0);
    if packed.is_none() {
        out.extend_from_slice(records);
    }
    let stored = out.len() - body;
    out[head + 4..head + 8].copy_from_slice(&(stored as u32).to_le_bytes());
    out[head + 8..head + 12].copy_from_slice(&(records.len() as u32).to_le_bytes());
    out[head + 12] = if packed.is_some() { LZ4 } else { PLAIN };
    let checksum = Checksum::of([&out[head + 4..]]);
    out[head..head + 4].copy_from_slice(&checksum.to_le_bytes());
}

/// How many bytes follow this head.
pub(crate) fn body_bytes(head: &[u8]) -> usize {
    word(head, 4) as usize
}

/// Replaces `records` with those of a block. The error says what is wrong with it.
pub(crate) fn unpack(head: &[u8], body: &[u8], records: &mut Vec<u8>) -> Result<(), &'static str> {
    if word(head, 0) != Checksum::of([&head[4..], body]) {
        return Err("a block's checksum is wrong");
    }
    let length = word(head, 8) as usize;
    if records.capacity() > 2 * BLOCK_BYTES {
        *records = Vec::new();
    }
    let is_sound = match head[12] {
        PLAIN => {
            body.clone_into(records);
            body.len() == length
        }
        LZ4 if length <= body.len().saturating_mul(LZ4_GROWTH_MAX) => {
            records.resize(length, 0);
            lz4_flex::block::decompress_into(body, records).is_ok_and(|made| made == length)
        }
        _ => false,
    };
    if is_sound && length > 0 { Ok(()) } else { Err("a block cannot be unpacked") }
}

fn word(head: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*head[at..].first_chunk().expect("the word lies within the head"))
}
