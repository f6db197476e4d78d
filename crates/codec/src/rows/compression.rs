//! `large-message-handle-compression`: each value is compressed before its size is judged.

use std::io::{Read, Write};

use spanfeed_core::Result;
use spanfeed_schema::RowValues;

use super::format::TableEncoder;
use super::projection::Extent;
use crate::framing::framed;
use crate::message::Messages;
use crate::options::Options;

/// No broker takes a larger message.
const INFLATED_BYTES_MAX: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// One raw block.
    Snappy,
    /// One frame.
    Lz4,
}

/// What TiCDC compresses of a format's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compressed {
    Nothing,
    Value,
    KeyAndValue,
    /// Each event's value, inside the open protocol's framing.
    Event,
}

#[derive(Clone, Copy)]
pub(super) struct Compressor {
    pub compression: Compression,
    pub parts: Compressed,
}

/// Its rows share no message.
pub(super) struct CompressingEncoder {
    pub inner: Box<dyn TableEncoder>,
    pub compressor: Compressor,
}

impl Compression {
    pub fn read(options: &Options<'_>) -> Result<Option<Self>> {
        let choices = [("none", None), ("snappy", Some(Self::Snappy)), ("lz4", Some(Self::Lz4))];
        Ok(options.choice("large-message-handle-compression", &choices)?.flatten())
    }

    fn compress(self, bytes: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Snappy => {
                let block = snap::raw::Encoder::new().compress_vec(bytes);
                out.extend(block.expect("TiKV holds no row of 4 GiB"));
            }
            Self::Lz4 => {
                let mut frame = lz4_flex::frame::FrameEncoder::new(out);
                frame.write_all(bytes).expect("a vector takes any write");
                frame.finish().expect("a vector takes any write");
            }
        }
    }

    pub(super) fn inflate(self, bytes: &[u8]) -> Result<Vec<u8>, String> {
        let inflated = match self {
            Self::Snappy => inflate_snappy(bytes),
            Self::Lz4 => inflate_lz4(bytes),
        };
        inflated.ok_or_else(|| {
            "its value is not compressed as large-message-handle-compression says, or has over 1 GiB"
                .into()
        })
    }
}

impl Compressor {
    /// Compresses the last message, which must hold one event.
    pub fn compress_last(self, out: &mut Messages) {
        let compress = |bytes: &[u8], out: &mut Vec<u8>| self.compression.compress(bytes, out);
        match self.parts {
            Compressed::Nothing => {}
            Compressed::Value => out.rewrite_last_value(compress),
            Compressed::KeyAndValue => {
                out.rewrite_last_key(compress);
                out.rewrite_last_value(compress);
            }
            Compressed::Event => out.rewrite_last_value(|frame, out| {
                // A watermark has an empty one, which stays so.
                let event = &frame[size_of::<u64>()..];
                framed(out, |out| {
                    if !event.is_empty() {
                        compress(event, out);
                    }
                });
            }),
        }
    }
}

impl TableEncoder for CompressingEncoder {
    fn overhead_bytes(&self) -> usize {
        self.inner.overhead_bytes()
    }

    fn write(
        &self,
        row: &RowValues<'_>,
        extent: Extent<'_>,
        now_ms: u64,
        out: &mut Messages,
    ) -> Result<usize> {
        self.inner.write(row, extent, now_ms, out)?;
        self.compressor.compress_last(out);
        Ok(out.last_size())
    }
}

fn inflate_snappy(bytes: &[u8]) -> Option<Vec<u8>> {
    // No block of this format grows more than 22 times, so a false length costs little memory.
    let length = snap::raw::decompress_len(bytes).ok()?;
    if length > INFLATED_BYTES_MAX.min(32 * bytes.len()) {
        return None;
    }
    snap::raw::Decoder::new().decompress_vec(bytes).ok()
}

fn inflate_lz4(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut inflated = Vec::new();
    let mut frame = lz4_flex::frame::FrameDecoder::new(bytes).take(INFLATED_BYTES_MAX as u64 + 1);
    frame.read_to_end(&mut inflated).ok()?;
    (inflated.len() <= INFLATED_BYTES_MAX).then_some(inflated)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_comes_back_and_what_was_not_compressed_is_refused() {
        for compression in [Compression::Snappy, Compression::Lz4] {
            let mut out = Vec::new();
            compression.compress(&[0; 100_000], &mut out);
            assert!(out.len() < 5000);
            assert_eq!(compression.inflate(&out).unwrap(), [0; 100_000]);
            assert!(compression.inflate(br#"{"id":0,"database":"d"}"#).is_err());
        }
    }
}
