//! Reads messages back, in any format that allows it.

use std::borrow::Cow;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{RowId, Zone};
use spanfeed_tidb::keys;

use super::compression::Compression;
use super::format::RowEvent;
use super::{PROTOCOLS, open, simple};
use crate::message::Message;
use crate::text::list_choices;

/// One for all partitions of a topic, since a row of `simple` needs a schema from an earlier message.
pub struct Reader {
    /// That of the feed that wrote the messages.
    pub(super) zone: Zone,
    compression: Option<Compression>,
    pub(super) simple: simple::SchemaCache,
}

impl Reader {
    pub fn new(zone: Zone, compression: Option<Compression>) -> Self {
        Self { zone, compression, simple: simple::SchemaCache::default() }
    }

    /// The message's own events, and then the rows that have waited for it.
    pub fn read(&mut self, message: &Message<'_>) -> Result<Vec<RowEvent>> {
        let mut name = open::PROTOCOL.name();
        self.decode(message, &mut name).map_err(|why| {
            Error::invalid(format!(
                "not a valid {name} message of a table feed: {why} (only {} can be consumed)",
                readable_choices()
            ))
        })
    }

    /// For a message that was applied earlier: takes only its schemas, and gives the rows that have
    /// waited for them.
    pub fn read_schemas(&mut self, message: &Message<'_>) -> Result<Vec<RowEvent>> {
        // Such a message may be of another format, if the feed's has been changed.
        let Ok(value) = self.inflate(message.value.unwrap_or_default()) else {
            return Ok(Vec::new());
        };
        self.simple.read_schemas(&value, &self.zone).map_err(Error::invalid)
    }

    /// From now on no row at or below `ts` is wanted, so none waits for its schema.
    pub fn pass_over(&mut self, ts: Ts) {
        self.simple.passed = ts;
    }

    /// The ts and the table of the oldest row that waits for its schema.
    pub fn oldest_waiting(&self) -> Option<(Ts, String)> {
        self.simple.oldest_waiting()
    }

    /// About what those rows take.
    pub fn waiting_bytes(&self) -> usize {
        self.simple.waiting_bytes
    }

    pub(super) fn inflate<'a>(&self, value: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
        match self.compression {
            Some(compression) if !value.is_empty() => compression.inflate(value).map(Cow::Owned),
            _ => Ok(Cow::Borrowed(value)),
        }
    }

    /// `name` becomes that of the format that the message seems to have.
    fn decode(&mut self, message: &Message<'_>, name: &mut &str) -> Result<Vec<RowEvent>, String> {
        if (open::DECODER.recognises)(message) {
            return (open::DECODER.decode)(message, self);
        }
        let value = self.inflate(message.value.unwrap_or_default())?;
        let message = Message { value: Some(&value), ..message.clone() };
        // The first line of the table takes any JSON, so later ones are asked before it.
        for protocol in PROTOCOLS.iter().rev() {
            if let Some(decoder) = &protocol.decoder
                && (decoder.recognises)(&message)
            {
                *name = protocol.name();
                return (decoder.decode)(&message, self);
            }
        }
        Err("its format is unknown. If the feed has a large-message-handle-compression, add that to \
             the upstream URI"
            .into())
    }
}

/// The names of the protocols that can be read back, for an error's advice.
pub fn readable_choices() -> String {
    list_choices(PROTOCOLS.iter().filter(|it| it.is_readable()).map(|it| it.name()))
}

pub(super) fn row_id(key: &[u8]) -> Option<RowId> {
    Some(RowId { partition: keys::table_id(key)?, row: keys::row_id(key)? })
}
