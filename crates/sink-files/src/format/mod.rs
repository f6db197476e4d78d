//! What a file of rows holds, both ways.

pub(crate) mod canal;
mod chunks;
pub(crate) mod csv;
pub(crate) mod parquet;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use spanfeed_arrow::Types;
use spanfeed_codec::{self as codec, rows};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{Image, PhysicalTable, RowValues, TableSchema, Zone};
use spanfeed_sink::Options;

use self::canal::CanalFile;
use self::csv::{CsvEncoder, Dialect};
use self::parquet::ParquetEncoder;
use crate::settings::Layout;

const CHOICES: &str = "csv, canal-json or parquet";

/// A protocol, with those of its settings that a reader must know. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(tag = "protocol", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub(crate) enum Format {
    Csv(Dialect),
    CanalJson { terminator: String },
    Parquet { dates_as_text: bool, latin1_as_binary: bool },
}

/// Begins the files of one feed.
pub(crate) enum Encoder {
    Csv(Arc<CsvEncoder>),
    Canal { encoder: rows::Encoder, terminator: Arc<str> },
    Parquet(ParquetEncoder),
}

/// One file, which takes rows of one table.
pub(crate) trait FileEncoder: Send {
    fn push(&mut self, row: &RowValues<'_>) -> Result<()>;

    /// Its size so far, before any compression.
    fn bytes(&self) -> usize;

    fn memory_bytes(&self) -> usize;

    fn finish(self: Box<Self>) -> BoxFuture<'static, Result<Vec<Bytes>>>;
}

/// A change that has been read back. An update whose old values are not known has only `new`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ReadRow {
    pub ts: Ts,
    /// Its `_tidb_rowid`, if the file tells.
    pub row_id: Option<i64>,
    pub is_update: bool,
    pub old: Image,
    pub new: Image,
}

impl Format {
    /// As in TiCDC, the settings of the other protocols are accepted.
    pub fn read(options: &Options, given: &codec::Options<'_>) -> Result<Self> {
        let in_file: String = options.setting("sink.terminator")?;
        let terminator = match options.uri.get("terminator").unwrap_or(&in_file) {
            "" => "\r\n",
            terminator @ ("\r\n" | "\n" | "\r") => terminator,
            _ => return Err(Error::invalid(r#"terminator must be "\r\n", "\n" or "\r""#)),
        };
        let dialect = Dialect::read(options, terminator)?;
        match given.word("protocol").as_deref() {
            Some("csv") => Ok(Self::Csv(dialect.checked()?)),
            Some("canal-json") => Ok(Self::CanalJson { terminator: terminator.into() }),
            Some("parquet") => {
                let Types { dates_as_text, latin1_as_binary } = Types::read(&options.uri)?;
                Ok(Self::Parquet { dates_as_text, latin1_as_binary })
            }
            Some(other) => Err(Error::invalid(format!(
                "protocol {other:.100} is not supported for files: use {CHOICES}"
            ))),
            None => Err(Error::invalid(format!(
                "a sink of files needs a protocol: add protocol={CHOICES}"
            ))),
        }
    }

    pub fn extension(&self) -> &'static str {
        match self {
            Self::Csv(_) => "csv",
            Self::CanalJson { .. } => "json",
            Self::Parquet { .. } => "parquet",
        }
    }
}

impl Encoder {
    pub fn new(layout: &Layout, given: &codec::Options<'_>, zone: &Zone) -> Result<Self> {
        let canal = rows::configure(rows::protocol("canal-json")?, given, zone)?;
        match layout.format {
            Format::CanalJson { ref terminator } => {
                Ok(Self::Canal { encoder: canal, terminator: terminator.as_str().into() })
            }
            _ if canal.deletes_only_keys() => Err(Error::invalid(
                "delete-only-output-handle-key-columns needs protocol canal-json",
            )),
            Format::Csv(ref dialect) => Ok(Self::Csv(Arc::new(CsvEncoder {
                dialect: dialect.clone(),
                zone: zone.clone(),
                allows_ambiguous_timestamps: given.is_on("allow-ambiguous-timestamps")?,
            }))),
            Format::Parquet { .. } if layout.output_raw_change_event => Err(Error::invalid(
                "output-raw-change-event cannot go with parquet, whose updates have no old key",
            )),
            Format::Parquet { dates_as_text, latin1_as_binary } => {
                Ok(Self::Parquet(ParquetEncoder::new(Types { dates_as_text, latin1_as_binary })))
            }
        }
    }

    /// Refuses a table whose files would not say which row each change is of.
    pub fn check_table(&self, table: &TableSchema, shown: &[usize]) -> Result<()> {
        match self {
            Self::Canal { encoder, .. }
                if encoder.deletes_only_keys()
                    && table.key_among(shown).is_none_or(|key| key.is_empty()) =>
            {
                Err(Error::invalid(format!(
                    "table {table} shows no primary key and no NOT NULL unique key, which \
                     delete-only-output-handle-key-columns needs"
                )))
            }
            Self::Parquet(_) => parquet::check_names(table, shown),
            Self::Csv(_) | Self::Canal { .. } => Ok(()),
        }
    }

    pub fn begin_file(
        &self,
        table: &Arc<PhysicalTable>,
        shown: Vec<usize>,
    ) -> Result<Box<dyn FileEncoder>> {
        self.check_table(&table.schema, &shown)?;
        Ok(match self {
            Self::Csv(encoder) => Box::new(encoder.begin_file(table.clone(), shown)),
            Self::Canal { encoder, terminator } => Box::new(CanalFile::new(
                encoder.for_table(table.clone(), shown),
                terminator.clone(),
            )),
            Self::Parquet(encoder) => Box::new(encoder.begin_file(table.clone(), shown)),
        })
    }
}
