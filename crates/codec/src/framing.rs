//! The framing of the open protocol, which TiKV-CDC and TiCDC share. With every number as 8
//! big-endian bytes:
//!
//! ```text
//! key   = 1, len(K1), K1, ..., len(Kn), Kn
//! value =    len(V1), V1, ..., len(Vn), Vn
//! ```

use spanfeed_core::Ts;
use spanfeed_schema::text::write_integer;

use crate::message::Messages;

pub const VERSION: [u8; 8] = 1u64.to_be_bytes();

#[inline]
pub fn framed(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 8]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u64;
    out[start - 8..start].copy_from_slice(&length.to_be_bytes());
}

pub fn next_frame<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], &'static str> {
    let cut = bytes.split_first_chunk().and_then(|(length, rest)| {
        rest.split_at_checked(usize::try_from(u64::from_be_bytes(*length)).ok()?)
    });
    let (frame, rest) = cut.ok_or("an event is cut short")?;
    *bytes = rest;
    Ok(frame)
}

/// Appends a resolved message, which is the same for keys and for rows.
pub fn write_resolved(ts: Ts, out: &mut Messages) {
    out.keys.extend_from_slice(&VERSION);
    framed(&mut out.keys, |out| {
        out.extend_from_slice(br#"{"ts":"#);
        write_integer(out, ts.0);
        out.extend_from_slice(br#","t":3}"#);
    });
    framed(&mut out.values, |_| ());
    out.end(true, true);
}
