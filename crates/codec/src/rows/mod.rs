//! Formats for rows and DDL.

mod avro;
mod canal;
mod canal_protobuf;
mod compression;
mod craft;
mod ddl_kind;
mod debezium;
mod decimal;
mod encoder;
mod exactness;
mod format;
mod jdbc;
mod maxwell;
mod open;
pub mod plain;
mod projection;
mod quoting;
mod reader;
mod simple;
mod spelling;
mod varint;

use spanfeed_core::{Error, Result};
use spanfeed_schema::Zone;

pub use self::compression::{Compressed, Compression};
pub use self::encoder::Encoder;
pub use self::format::{Capabilities, Protocol, RowEvent, TableEncoder, checks_integrity, now_ms};
pub use self::projection::Extent;
pub use self::reader::{Reader, readable_choices};
use crate::message::Message;
use crate::options::Options;
use crate::text::list_choices;

/// Every format for rows.
pub static PROTOCOLS: &[&Protocol] = &[
    &canal::PROTOCOL,
    &open::PROTOCOL,
    &debezium::PROTOCOL,
    &avro::PROTOCOL,
    &simple::PROTOCOL,
    &canal_protobuf::PROTOCOL,
    &maxwell::PROTOCOL,
    &craft::PROTOCOL,
];

/// The protocol that a sink's settings call `name`, which is in lower case.
pub fn protocol(name: &str) -> Result<&'static Protocol> {
    let found = PROTOCOLS.iter().copied().find(|protocol| protocol.names.contains(&name));
    found.ok_or_else(|| {
        Error::invalid(format!("protocol {name:?} is not supported for tables: use {}", choices()))
    })
}

/// The protocols' names, for an error's advice.
pub fn choices() -> String {
    list_choices(PROTOCOLS.iter().map(|protocol| protocol.name()))
}

/// Reads the options of `protocol`, and accepts or refuses those of the others. `zone` is the feed's.
pub fn configure(
    protocol: &'static Protocol,
    options: &Options<'_>,
    zone: &Zone,
) -> Result<Encoder> {
    let encoder = Encoder::new(protocol, options, zone)?;
    for other in PROTOCOLS.iter().filter(|other| other.name() != protocol.name()) {
        (other.accept_options)(options)?;
        for option in other.exclusive_options {
            if options.is_given(option) && !protocol.exclusive_options.contains(option) {
                let owners = PROTOCOLS.iter().filter(|it| it.exclusive_options.contains(option));
                let owners = list_choices(owners.map(|owner| owner.name()));
                return Err(Error::invalid(format!("{option} needs protocol {owners}")));
            }
        }
    }
    Ok(encoder)
}

/// Reads a message that needs no other, and is not compressed. `zone` is that of the feed that wrote it.
pub fn decode(message: &Message<'_>, zone: &Zone) -> Result<Vec<RowEvent>> {
    Reader::new(zone.clone(), None).read(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The error, or else the parameters that nobody has read.
    fn outcome(query: &str) -> String {
        let (name, parameters) = query.split_once('&').unwrap_or((query, ""));
        let uri = format!("sink://?{parameters}").parse().unwrap();
        let configured =
            protocol(name).and_then(|it| configure(it, &Options::of(&uri), &Zone::default()));
        match configured {
            Ok(_) => uri.unknown().join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_message_of_debezium_or_avro_is_told_which_formats_can_be_read() {
        for value in [&br#"{"payload":{"op":"c"}}"#[..], &[0, 0, 0, 0, 1, 2]] {
            let message = Message { value: Some(value), ..Message::default() };
            let error = decode(&message, &Zone::default()).map(drop).unwrap_err().to_string();
            assert!(error.contains("only canal-json, open-protocol or simple can be"), "{error}");
            assert!(!error.contains("enable-tidb-extension"), "{error}");
        }
    }

    #[test]
    fn ticdcs_options_are_accepted_with_every_format() {
        let options = "enable-tidb-extension=true&content-compatible=true&only-output-updated-columns=true\
            &debezium-disable-schema=true&avro-enable-watermark=true&avro-decimal-handling-mode=string\
            &avro-bigint-unsigned-handling-mode=long&encoding-format=avro&output-row-key=true&allow-ambiguous-timestamps=true\
            &ignore.default.for.nullables=false&avro-include-before-value=false\
            &debezium-include-start-ts=false&typo=1";
        for protocol in PROTOCOLS {
            assert_eq!(outcome(&format!("{}&{options}", protocol.name())), "typo");
        }
        assert_eq!(outcome("canal-json&avro-decimal-handling-mode=unread"), "");
    }

    #[test]
    fn an_option_that_would_go_unheeded_is_refused_by_name() {
        for (query, error) in [
            (
                "xml",
                "not supported for tables: use canal-json, open-protocol, debezium, avro, simple",
            ),
            ("avro&decimal.handling.mode=string", "decimal.handling.mode needs protocol debezium"),
            ("default&enable.time.adjuster=false", "enable.time.adjuster needs protocol debezium"),
            ("avro&include.schema.changes=true", "needs protocol canal-json or debezium"),
            ("debezium&decimal.handling.mode=exact", "must be precise or string or double"),
            ("debezium&date.handling.mode=x", "date.handling.mode must be string or epoch"),
            ("flat-avro&avro-decimal-handling-mode=double", "must be precise or string"),
            ("avro&content-compatible=maybe", "content-compatible must be true or false"),
            ("canal-json&enable-tidb-extension=t&include.schema.changes=f", "must have its DDL"),
            ("default&avro-include-before-value=true", "TiCDC's avro-include-before-value is not"),
            ("debezium&debezium-include-start-ts=true", "TiCDC's debezium-include-start-ts is not"),
            ("simple&encoding-format=xml", "encoding-format must be json or avro"),
        ] {
            assert!(outcome(query).contains(error), "{query}: {}", outcome(query));
        }
    }
}
