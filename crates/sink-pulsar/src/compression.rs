//! `compression-type`.

use std::io::Write;

use flate2::write::ZlibEncoder;
use magnetar_proto::pb::CompressionType;
use spanfeed_core::{Error, Result};

/// Less than this is not worth a compressor's setup.
const BYTES_MIN: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Lz4,
    Zlib,
    Zstd,
}

impl Compression {
    pub fn named(name: &str) -> Result<Self> {
        match &*name.trim().to_ascii_lowercase() {
            "" | "none" => Ok(Self::None),
            "lz4" => Ok(Self::Lz4),
            "zlib" => Ok(Self::Zlib),
            "zstd" => Ok(Self::Zstd),
            _ => Err(Error::invalid("compression-type must be none, lz4, zlib or zstd")),
        }
    }

    /// `None` if the bytes are better sent as they are. So compression makes nothing too large.
    pub fn apply(self, bytes: &[u8]) -> Option<(CompressionType, Vec<u8>)> {
        if bytes.len() < BYTES_MIN {
            return None;
        }
        let (kind, compressed) = match self {
            Self::None => return None,
            Self::Lz4 => (CompressionType::Lz4, lz4_flex::block::compress(bytes)),
            Self::Zlib => {
                let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(bytes).ok()?;
                (CompressionType::Zlib, encoder.finish().ok()?)
            }
            Self::Zstd => {
                let level = zstd::DEFAULT_COMPRESSION_LEVEL;
                (CompressionType::Zstd, zstd::bulk::compress(bytes, level).ok()?)
            }
        };
        (compressed.len() < bytes.len()).then_some((kind, compressed))
    }
}
