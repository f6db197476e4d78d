//! Where the driver's settings are found, and the ones that keys and rows share.

use std::ops::RangeInclusive;

use spanfeed_codec::{self as codec, keys, rows};
use spanfeed_core::{Error, Result};
use spanfeed_sink::Options;

/// What differs between sinks in their settings and their errors.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// As in "a Kafka sink needs a protocol".
    pub name: &'static str,
    /// The paths of the sink's own tables in the feed's file. The driver and the formats look for a
    /// setting in the URI, then in these, then in `[sink]`.
    pub tables: &'static [&'static str],
    /// What the brokers call a topic's size limit.
    pub size_setting: &'static str,
    /// For brokers that route by key. Each row's message then has its dispatcher's routing key, in
    /// place of any key of the format's, and this hash of the key picks the partition.
    pub routing_hash: Option<RoutingHash>,
}

pub type RoutingHash = fn(&[u8]) -> u32;

impl Dialect {
    /// The URI and the sink's own tables.
    pub(crate) fn own_options<'a>(&self, options: &'a Options) -> codec::Options<'a> {
        let file = self.tables.iter().filter_map(|path| options.value(path)?.as_object());
        codec::Options { uri: &options.uri, file: file.collect() }
    }

    /// The same, over `[sink]` and the top of the file.
    pub(crate) fn options<'a>(&self, options: &'a Options) -> codec::Options<'a> {
        let mut all = self.own_options(options);
        all.file.extend(options.value("sink").and_then(|table| table.as_object()));
        all.file.push(&options.file);
        all
    }

    /// The name of the protocol, in lower case.
    pub(crate) fn protocol(&self, options: &codec::Options<'_>, choices: &str) -> Result<String> {
        options.word("protocol").ok_or_else(|| {
            Error::invalid(format!("a {} sink needs a protocol: add protocol={choices}", self.name))
        })
    }
}

/// One name for each protocol, however it was spelt. A feed's stored identity has it.
pub fn protocol_name(options: &Options) -> String {
    let written = options.uri.get("protocol").or_else(|| options.value("sink.protocol")?.as_str());
    let name = match written.unwrap_or_default().trim() {
        "" => "default".into(),
        name => name.to_ascii_lowercase(),
    };
    let own_name = rows::protocol(&name).map(|protocol| protocol.name());
    let own_name = own_name.or_else(|_| keys::protocol(&name).map(|protocol| protocol.name()));
    own_name.map_or(name, str::to_owned)
}

/// A number that must lie in `range`, if it is given.
pub fn within<T: TryFrom<i64>>(
    name: &str,
    number: Option<i64>,
    range: RangeInclusive<i64>,
) -> Result<Option<T>> {
    let Some(number) = number else { return Ok(None) };
    match T::try_from(number) {
        Ok(converted) if range.contains(&number) => Ok(Some(converted)),
        _ => Err(Error::invalid(format!(
            "{name} must be a whole number from {} to {}",
            range.start(),
            range.end()
        ))),
    }
}
