//! Formats for key-value changes.

mod format;
mod hash;
pub mod json;
mod open;
mod raw;

use spanfeed_core::{Error, Result};

pub use self::format::{Encoder, Event, Format, Limits, Protocol, Route, TooLarge};
pub(crate) use self::raw::CLAIM as CLAIM_HEADER;
pub use self::raw::OLD_VALUE as OLD_VALUE_HEADER;
use crate::message::Message;
use crate::text::list_choices;

/// Every format for keys.
pub static PROTOCOLS: &[&Protocol] = &[&open::PROTOCOL, &json::PROTOCOL, &raw::PROTOCOL];

/// The protocol that a sink's settings call `name`, which is in lower case.
pub fn protocol(name: &str) -> Result<&'static Protocol> {
    if let Some(protocol) = PROTOCOLS.iter().find(|protocol| protocol.names.contains(&name)) {
        return Ok(protocol);
    }
    let is_for_rows = crate::rows::protocol(name).is_ok() || name == "debezium-avro";
    let why = match is_for_rows {
        true => "describes table rows, not keys, and so needs --mode table",
        false => "is unknown",
    };
    Err(Error::invalid(format!("protocol {name:?} {why}: use {}", choices())))
}

/// The protocol that `message` is in, if it is in any. Later lines of the table are asked first, and
/// the first line takes what no other recognises.
pub fn protocol_of(message: &Message<'_>) -> &'static Protocol {
    let mut later = PROTOCOLS[1..].iter().rev();
    later.find(|protocol| (protocol.recognises)(message)).unwrap_or(&PROTOCOLS[0])
}

/// The protocols' names, for an error's advice.
pub fn choices() -> String {
    list_choices(PROTOCOLS.iter().map(|protocol| protocol.name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_known_or_its_error_says_what_it_is_for() {
        let read = |name| match protocol(name) {
            Ok(protocol) => protocol.to_string(),
            Err(error) => error.to_string(),
        };
        assert_eq!(["default", "json"].map(read), ["open-protocol", "json"]);
        assert_eq!(read("xml"), "protocol \"xml\" is unknown: use open-protocol, json or raw");
        for name in ["canal-json", "flat-avro", "maxwell"] {
            assert!(read(name).contains("describes table rows"), "{name}");
        }
    }
}
