//! The objects that hold messages too large to send.

use std::borrow::Cow;

use serde::Deserialize;
use spanfeed_core::{Error, Result};

use crate::keys::{CLAIM_HEADER, Event, OLD_VALUE_HEADER, Protocol};
use crate::message::Message;
use crate::text::{read_base64, read_json, write_base64};

/// What an object holds. Its name's ending tells which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `{"key":base64,"value":base64}`, as TiCDC stores it, and `raw`'s header `old_value`.
    Wrapped,
    /// The message's value alone. `open-protocol` cannot use it, since its key differs too.
    ValueOnly,
}

#[derive(Deserialize)]
struct Wrapped<'a> {
    key: Option<String>,
    #[serde(borrow)]
    value: Option<Cow<'a, str>>,
    #[serde(borrow)]
    old_value: Option<Cow<'a, str>>,
}

impl Layout {
    pub fn of(location: &str) -> Self {
        if location.ends_with(Self::ValueOnly.ending()) { Self::ValueOnly } else { Self::Wrapped }
    }

    /// The layout that holds all of `change`, where `self` is preferred. A delete may have no
    /// value to store alone, and an old value may lie outside the value.
    pub fn holding(self, change: spanfeed_core::ChangeRef<'_>) -> Self {
        let is_all_value = change.op == spanfeed_core::Op::Put && change.old_value.is_empty();
        if is_all_value { self } else { Self::Wrapped }
    }

    pub fn ending(self) -> &'static str {
        match self {
            Self::Wrapped => ".json",
            Self::ValueOnly => ".bin",
        }
    }

    pub fn encode(self, message: &Message<'_>) -> Vec<u8> {
        if self == Self::ValueOnly {
            return message.value.unwrap_or_default().to_vec();
        }
        let mut out = Vec::with_capacity(message.size() / 3 * 4 + 32);
        let parts = [(r#"{"key":"#, message.key), (r#","value":"#, message.value)];
        let old_value = message.header(OLD_VALUE_HEADER).map(|old| (r#","old_value":"#, Some(old)));
        for (opening, part) in parts.into_iter().chain(old_value) {
            out.extend_from_slice(opening.as_bytes());
            if let Some(bytes) = part {
                out.push(b'"');
                write_base64(&mut out, bytes);
                out.push(b'"');
            } else {
                out.extend_from_slice(b"null");
            }
        }
        out.push(b'}');
        out
    }

    /// Decodes the message that `claim` stands for, given the `object` at its location.
    pub fn decode(
        self,
        protocol: &Protocol,
        claim: &Message<'_>,
        object: &[u8],
        each: impl FnMut(Event<'_>),
    ) -> Result<()> {
        let mut headers = claim.headers.clone();
        headers.retain(|(name, _)| *name != CLAIM_HEADER);
        if self == Self::ValueOnly {
            return protocol
                .decode(&Message { key: claim.key, value: Some(object), headers }, each);
        }
        let [key, value, old_value] = unwrap(object)?;
        headers.extend(old_value.as_deref().map(|old| (OLD_VALUE_HEADER, old)));
        protocol.decode(&Message { key: key.as_deref(), value: value.as_deref(), headers }, each)
    }
}

/// The key, the value and the old value in an object of [`Layout::Wrapped`].
pub fn unwrap(object: &[u8]) -> Result<[Option<Vec<u8>>; 3]> {
    let unwrapped = read_json("it", object).and_then(|Wrapped { key, value, old_value }| {
        let read =
            |field, text: Option<&str>| text.map(|text| read_base64(field, text)).transpose();
        Ok([
            read("key", key.as_deref())?,
            read("value", value.as_deref())?,
            read("old_value", old_value.as_deref())?,
        ])
    });
    unwrapped.map_err(|why| Error::invalid(format!("not a stored message: {why}")))
}
