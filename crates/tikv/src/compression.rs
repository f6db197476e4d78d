//! Messages from a store whose `server.grpc-compression-type` is set.
//!
//! Such a store compresses whatever the client says that it accepts, so there is no opting out.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{GzDecoder, ZlibDecoder};
use tonic::Status;
use tonic::codegen::http::HeaderMap;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Compression {
    Gzip,
    /// In gRPC this is the zlib format, not bare deflate.
    Deflate,
}

impl Compression {
    /// The value of `grpc-accept-encoding`.
    pub const ACCEPTED: &str = "gzip,deflate,identity";

    /// How the messages of a response are compressed, if they are flagged as compressed.
    pub fn of_response(headers: &HeaderMap) -> Option<Self> {
        match headers.get("grpc-encoding")?.as_bytes() {
            b"gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }

    /// Stops as soon as the result passes `bytes_max`.
    pub fn inflate(self, message: &[u8], bytes_max: usize) -> Result<Bytes, Status> {
        let mut inflated = Vec::new();
        let limit = bytes_max as u64 + 1;
        let outcome = match self {
            Self::Gzip => GzDecoder::new(message).take(limit).read_to_end(&mut inflated),
            Self::Deflate => ZlibDecoder::new(message).take(limit).read_to_end(&mut inflated),
        };
        if let Err(error) = outcome {
            return Err(Status::internal(format!("a compressed message is damaged: {error}")));
        }
        if inflated.len() > bytes_max {
            return Err(Status::internal(format!(
                "a message is too large (over {bytes_max} bytes once inflated)"
            )));
        }
        Ok(inflated.into())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use flate2::bufread::{GzEncoder, ZlibEncoder};

    use super::*;

    pub fn compress(compression: Compression, plain: &[u8]) -> Vec<u8> {
        let mut compressed = Vec::new();
        let level = flate2::Compression::fast();
        let outcome = match compression {
            Compression::Gzip => GzEncoder::new(plain, level).read_to_end(&mut compressed),
            Compression::Deflate => ZlibEncoder::new(plain, level).read_to_end(&mut compressed),
        };
        outcome.unwrap();
        compressed
    }

    #[test]
    fn a_message_inflates_up_to_the_limit_and_only_if_it_is_whole() {
        for compression in [Compression::Gzip, Compression::Deflate] {
            let message = compress(compression, &[7; 100_000]);
            assert_eq!(compression.inflate(&message, 100_000).unwrap(), [7; 100_000][..]);

            let refusal = compression.inflate(&message, 99_999).unwrap_err();
            assert!(refusal.message().contains("too large"), "{refusal}");

            let refusal = compression.inflate(&message[..message.len() / 2], 100_000).unwrap_err();
            assert!(refusal.message().contains("damaged"), "{refusal}");
        }
    }
}
