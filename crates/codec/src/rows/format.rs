//! What a format for rows must provide.

use std::sync::Arc;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{Ddl, Image, RowId, RowValues, TableSchema};

use super::compression::Compressed;
use super::projection::{Extent, Projection};
use super::reader::Reader;
use crate::message::{Message, Messages};
use crate::options::Options;

/// Why a decoder refuses a message of [`Extent::KeyOnly`].
pub(super) const KEY_ONLY: &str =
    "it holds only the key of a row that was too large; the feed must use claim-check";

/// A format as a sink URI names it: one line of the table.
pub struct Protocol {
    /// In lower case. The first is its own, and the rest are TiCDC's other names for it.
    pub names: &'static [&'static str],
    /// Reads the format's own options.
    pub(super) configure: fn(&Options<'_>) -> Result<Arc<dyn Format>>,
    /// Reads them in a feed of another format, where TiCDC takes them too.
    pub(super) accept_options: fn(&Options<'_>) -> Result<()>,
    /// Options that a format which does not list them refuses.
    pub(super) exclusive_options: &'static [&'static str],
    /// `None` if its messages cannot be read back as rows.
    pub(super) decoder: Option<Decoder>,
}

pub(super) struct Decoder {
    pub recognises: fn(&Message<'_>) -> bool,
    pub decode: fn(&Message<'_>, &mut Reader) -> Decoded,
}

/// The error says what is wrong with the message.
pub(super) type Decoded = Result<Vec<RowEvent>, String>;

/// A format with its options.
pub(super) trait Format: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    fn for_table(&self, projection: Projection) -> Box<dyn TableEncoder>;

    /// Appends the message for a DDL, if the format has one.
    fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages);

    fn write_watermark(&self, ts: Ts, out: &mut Messages);

    /// Appends the message that tells a table's schema, in a format that has bootstraps.
    fn write_bootstrap(&self, _table: &TableSchema, _out: &mut Messages) {}
}

/// What a format, with its options, can do and needs.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub has_watermarks: bool,
    /// Otherwise DDL goes to the first.
    pub ddl_to_all_partitions: bool,
    /// Rows can share a message: see [`TableEncoder::extend`].
    pub shares_messages: bool,
    /// A message's key is made of the row's handle, so that must be among the columns shown.
    pub needs_key: bool,
    /// A message can tell that it holds less than [`Extent::Whole`].
    pub marks_large_rows: bool,
    /// A claim check keeps the message's key as it is, so its object may hold the value alone.
    pub claim_keeps_key: bool,
    /// Messages name their schemas by ids: see [`TableEncoder::schemas`].
    pub uses_registry: bool,
    /// Rows come without their types, which other messages tell again and again.
    pub has_bootstraps: bool,
    pub compressed: Compressed,
}

/// One table in one format, with all that is the same for each row made beforehand.
pub trait TableEncoder: Send + Sync {
    /// About what a message takes besides its row's values.
    fn overhead_bytes(&self) -> usize;

    /// Appends one message, and returns its size. `now_ms` is the time of encoding.
    fn write(
        &self,
        row: &RowValues<'_>,
        extent: Extent<'_>,
        now_ms: u64,
        out: &mut Messages,
    ) -> Result<usize>;

    /// Adds a row to the last message, if the format allows that and it stays within `size_max`.
    fn extend(&self, _row: &RowValues<'_>, _size_max: usize, _out: &mut Messages) -> bool {
        false
    }

    /// The schemas of the key and of the value, in a format that uses a registry.
    fn schemas(&self) -> Option<[String; 2]> {
        None
    }

    /// Takes the bytes by which a record names each of [`Self::schemas`] to the registry.
    fn set_schema_headers(&mut self, _headers: [Vec<u8>; 2]) {}
}

/// What a message says.
pub enum RowEvent {
    /// TIMESTAMP values are in UTC again.
    Row {
        table: TableSchema,
        /// Of a row of a table without a key, if the message tells.
        id: Option<RowId>,
        ts: Ts,
        old: Image,
        new: Image,
    },
    Ddl(Ts, Ddl),
    Watermark(Ts),
    Claim(String),
    /// A row whose schema has not come. The [`Reader`] keeps it, and gives it out with that.
    Waiting(Ts),
}

impl Protocol {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn is_readable(&self) -> bool {
        self.decoder.is_some()
    }
}

pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Whether the feed's rows come with checksums.
pub fn checks_integrity(options: &Options<'_>) -> bool {
    options.file_text("integrity.integrity-check-level") == Some("correctness")
}

/// TiCDC up to 7.1 could leave old values out of `open-protocol` and `craft`.
pub(super) fn lacks_old_values(options: &Options<'_>) -> bool {
    options.file_flag("enable-old-value") == Some(false)
}

/// Refuses a flag of TiCDC's that adds members to its records, which ours would lack.
pub(super) fn refuse_flag(options: &Options<'_>, name: &str) -> Result<()> {
    if options.is_on(name)? {
        return Err(Error::invalid(format!("TiCDC's {name} is not supported; leave it out")));
    }
    Ok(())
}
