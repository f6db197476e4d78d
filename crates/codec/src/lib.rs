//! Message formats, both ways. Nothing here knows a transport.
//!
//! Internal to spanfeed: this crate's interface may change in any release. The bytes that it
//! writes may not, because other people's programs read them.

pub mod claim;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hash;
pub mod json;
mod message;
mod open;
mod raw;
pub mod rows;

use std::fmt;

pub use message::{Message, Messages};
use spanfeed_core::{ChangeRef, Error, Keyspace, Result, Ts};

/// A format, named as in a sink URI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// TiKV-CDC's: several changes a message.
    Open,
    /// One JSON object a message, keyed by the user key.
    Json,
    /// The user's key and value untouched.
    Raw,
}

/// What a message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Change(ChangeRef<'a>),
    /// No new change at or below this ts follows in the partition.
    Resolved(Ts),
    /// The real message was too large, and is stored at this location.
    Claim(&'a str),
}

/// Turns changes into messages. Sizes are those of [`Message::size`].
#[derive(Clone, Copy, Debug)]
pub struct Encoder {
    pub protocol: Protocol,
    pub keyspace: Keyspace,
    /// The most changes that share a message.
    pub batch_changes_max: usize,
    /// The largest message that changes share. A larger change goes alone.
    pub batch_bytes_max: usize,
    /// The largest message of any kind.
    pub message_bytes_max: usize,
}

/// A change that fits in no message.
#[derive(Debug)]
pub struct TooLarge<'a> {
    pub change: ChangeRef<'a>,
    /// Holds the one message that it would have been.
    pub whole: Messages,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Open, Self::Json, Self::Raw];

    /// Ignores case. `default` is the peers' other name for `open-protocol`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let known = Self::ALL.into_iter().find(|protocol| protocol.to_string() == name);
        known.or((name == "default").then_some(Self::Open))
    }

    /// The format that `message` is in, if it is in any. The three cannot be mistaken.
    pub fn of(message: &Message<'_>) -> Self {
        let json = message.value.is_some_and(|value| value.starts_with(b"{"));
        match (json, message.header(raw::TS)) {
            (_, Some(_)) => Self::Raw,
            (true, None) => Self::Json,
            (false, None) => Self::Open,
        }
    }

    /// Gives each event of `message` to `each`, in order. Those before a damaged one are given
    /// before the error is returned.
    pub fn decode(self, message: &Message<'_>, mut each: impl FnMut(Event<'_>)) -> Result<()> {
        match self {
            Self::Open => open::decode(message, &mut each),
            Self::Json => json::decode(message, &mut each),
            Self::Raw => raw::decode(message, &mut each),
        }
        .map_err(|why| Error::invalid(format!("not a valid {self} message: {why}")))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "open-protocol",
            Self::Json => "json",
            Self::Raw => "raw",
        })
    }
}

impl Encoder {
    /// The partition of a user key, among `count`. `open-protocol` chooses as TiKV-CDC does. The
    /// others choose as Kafka's Java client does, so that their topics join with anyone's.
    #[inline]
    pub fn partition(&self, key: &[u8], count: u32) -> u32 {
        match self.protocol {
            Protocol::Open => hash::murmur3(self.keyspace, key) % count,
            Protocol::Json | Protocol::Raw => (hash::murmur2(key) & 0x7fff_ffff) % count,
        }
    }

    /// No less than `change` adds to the messages. Quicker to learn than the exact size.
    #[inline]
    pub fn size_bound(&self, change: ChangeRef<'_>) -> usize {
        const FIELDS_BYTES: usize = 176;
        const TXN_FIELDS_BYTES: usize = 80;
        let size = change.key.len() + change.value.len() + change.old_value.len();
        let escapes =
            |bytes: &[u8]| bytes.iter().filter(|b| matches!(b, ..b' ' | b'"' | b'\\')).count();
        FIELDS_BYTES
            + if change.start_ts > Ts::ZERO { TXN_FIELDS_BYTES } else { 0 }
            + match self.protocol {
                Protocol::Open => size + size / 3,
                Protocol::Json => {
                    change.key.len()
                        + size
                        + size / 3
                        + 5 * (escapes(change.key)
                            + escapes(change.value)
                            + escapes(change.old_value))
                }
                Protocol::Raw => size,
            }
    }

    /// Appends messages for `changes`, which belong to one partition. It stops after a change
    /// that is too large, and can be called again for the rest.
    pub fn encode<'a>(
        &self,
        changes: &mut impl Iterator<Item = ChangeRef<'a>>,
        out: &mut Messages,
    ) -> Result<(), Box<TooLarge<'a>>> {
        let mut sharing = 0;
        for change in changes {
            if self.protocol == Protocol::Open
                && (1..self.batch_changes_max).contains(&sharing)
                && out.extend_last(self.batch_bytes_max.min(self.message_bytes_max), |out| {
                    open::write_change(out, self.keyspace, change, None);
                })
            {
                sharing += 1;
                continue;
            }
            sharing = 1;
            self.write(change, None, out);
            if out.last_size() > self.message_bytes_max {
                return Err(Box::new(TooLarge { change, whole: out.split_off_last() }));
            }
        }
        Ok(())
    }

    /// Appends the short message that stands for a change stored at `location`, and returns its size.
    pub fn encode_claim(&self, change: ChangeRef<'_>, location: &str, out: &mut Messages) -> usize {
        self.write(change, Some(location), out);
        out.last_size()
    }

    pub fn encode_resolved(&self, ts: Ts, out: &mut Messages) {
        match self.protocol {
            Protocol::Open => open::push_resolved(out, ts),
            Protocol::Json => json::push_resolved(out, ts),
            Protocol::Raw => raw::push_resolved(out, ts),
        }
    }

    #[inline]
    fn write(&self, change: ChangeRef<'_>, claim: Option<&str>, out: &mut Messages) {
        match self.protocol {
            Protocol::Open => open::push_change(out, self.keyspace, change, claim),
            Protocol::Json => json::push_change(out, change, claim),
            Protocol::Raw => raw::push_change(out, change, claim),
        }
    }
}

#[inline]
fn write_number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[inline]
fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    base64_simd::STANDARD.encode_append(bytes, out);
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a vector takes any string");
}

fn read_base64(field: &str, text: &str) -> Result<Vec<u8>, String> {
    base64_simd::STANDARD.decode_to_vec(text).map_err(|_| format!("{field} is not base64"))
}

/// The parser's own message may quote the user's data, at any length, so only its place is kept.
fn read_json<'a, T: serde::Deserialize<'a>>(part: &str, bytes: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|error| {
        let what = if error.is_data() { "has a missing or mistyped field" } else { "is not JSON" };
        format!("{part} {what} (line {}, column {})", error.line(), error.column())
    })
}
