//! The sink's options, read in one place for validation and for use.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use spanfeed_codec as codec;
use spanfeed_core::{Error, Mode, Result, Ts, Uri, parse_duration};
use spanfeed_schema::{TableSchema, Zone};
use spanfeed_sink::Options;
use spanfeed_tidb::Router;

use crate::config::CloudStorageConfig;
use crate::expiry::Expiry;
use crate::format::{Encoder, Format};

const FLUSH_INTERVAL: Duration = Duration::from_secs(5);
const FLUSH_INTERVAL_MIN: Duration = Duration::from_millis(100);
const FLUSH_INTERVAL_MAX: Duration = Duration::from_secs(600);
const FILE_BYTES: i64 = 64 << 20;
const FILE_BYTES_MIN: i64 = 1 << 20;
pub(crate) const FILE_BYTES_MAX: i64 = 512 << 20;
pub(crate) const WORKERS: usize = 16;
const WORKERS_MAX: i64 = 512;
const INDEX_DIGITS_MIN: i64 = 6;
const INDEX_DIGITS_MAX: i64 = 20;

pub(crate) struct Settings {
    pub layout: Layout,
    pub encoder: Encoder,
    pub zone: Zone,
    pub flush_interval: Duration,
    pub file_bytes: usize,
    /// How many files are written at a time.
    pub workers: usize,
    pub expiry: Option<Expiry>,
    pub shows_column_ids: bool,
    router: Router,
}

/// All that a reader of the folder relies on. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Layout {
    #[serde(flatten)]
    pub format: Format,
    pub date_separator: DateSeparator,
    pub enable_partition_separator: bool,
    pub file_index_digit: usize,
    pub output_raw_change_event: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DateSeparator {
    None,
    Year,
    Month,
    Day,
}

impl Settings {
    /// It leaves the storage's own parameters unread.
    pub fn read(options: &Options) -> Result<Self> {
        if options.mode != Mode::Table {
            return Err(options.uri.error("files take only tables; say --mode table"));
        }
        let uri = &options.uri;
        let config = read_config(options)?;
        refuse_unsupported(options)?;
        let layout = Layout::read(options)?;

        let workers = integer(uri, "worker-count")?.or(config.worker_count);
        if workers.is_some_and(|count| count < 1) {
            return Err(Error::invalid("worker-count must be at least 1"));
        }
        let file_bytes = integer(uri, "file-size")?.or(config.file_size).unwrap_or(FILE_BYTES);
        let flush_interval = match uri.get("flush-interval").unwrap_or(&config.flush_interval) {
            "" => FLUSH_INTERVAL,
            text => parse_duration(text).map_err(|error| error.context("flush-interval"))?,
        };
        let days = integer(uri, "file-expiration-days")?.unwrap_or(config.file_expiration_days);
        let schedule = uri.get("file-cleanup-cron-spec").unwrap_or(&config.file_cleanup_cron_spec);
        let selectors: Vec<_> = options.setting("sink.column-selectors")?;

        // As in TiCDC, a number beyond its limit counts as that limit.
        Ok(Self {
            encoder: Encoder::new(&layout, &sink_options(options), &options.zone)?,
            zone: options.zone.clone(),
            flush_interval: flush_interval.clamp(FLUSH_INTERVAL_MIN, FLUSH_INTERVAL_MAX),
            file_bytes: file_bytes.clamp(FILE_BYTES_MIN, FILE_BYTES_MAX) as usize,
            workers: workers.map_or(WORKERS, |count| count.min(WORKERS_MAX) as usize),
            expiry: Expiry::read(days, schedule, layout.date_separator)?,
            shows_column_ids: uri.flag("output-column-id")?.unwrap_or(config.output_column_id),
            router: Router::new(&[], &selectors, options.setting("case-sensitive")?)?,
            layout,
        })
    }

    /// The columns that the table's files have.
    pub fn shown_columns(&self, table: &TableSchema) -> Result<Vec<usize>> {
        Ok(self.router.route(table)?.columns)
    }
}

impl Layout {
    pub fn read(options: &Options) -> Result<Self> {
        let given = sink_options(options);
        let separators = [
            ("none", DateSeparator::None),
            ("year", DateSeparator::Year),
            ("month", DateSeparator::Month),
            ("day", DateSeparator::Day),
        ];
        let date_separator = given.choice("date-separator", &separators)?;
        let digits = given.integer("file-index-digit")?;
        let digits = digits.filter(|it| (INDEX_DIGITS_MIN..=INDEX_DIGITS_MAX).contains(it));
        Ok(Self {
            format: Format::read(options, &given)?,
            date_separator: date_separator.unwrap_or(DateSeparator::Day),
            enable_partition_separator: has_partition_folders(options)?,
            file_index_digit: digits.unwrap_or(INDEX_DIGITS_MAX) as usize,
            output_raw_change_event: keeps_updates(options)?,
        })
    }
}

impl DateSeparator {
    /// The name of the folder for files that are written at `ts`. Empty if there is none.
    pub fn folder(self, zone: &Zone, ts: Ts) -> String {
        let mut date = zone.date_at(ts);
        date.truncate(match self {
            Self::None => 0,
            Self::Year => "2024".len(),
            Self::Month => "2024-05".len(),
            Self::Day => "2024-05-06".len(),
        });
        date
    }
}

pub(crate) fn protocol_name(options: &Options) -> String {
    sink_options(options).word("protocol").unwrap_or_default()
}

pub(crate) fn has_partition_folders(options: &Options) -> Result<bool> {
    Ok(sink_options(options).flag("enable-partition-separator")?.unwrap_or(true))
}

pub(crate) fn keeps_updates(options: &Options) -> Result<bool> {
    let in_file = read_config(options)?.output_raw_change_event;
    Ok(options.uri.flag("output-raw-change-event")?.unwrap_or(in_file))
}

/// The URI, over `[sink]`.
fn sink_options(options: &Options) -> codec::Options<'_> {
    let table = options.value("sink").and_then(|table| table.as_object());
    codec::Options { uri: &options.uri, file: Vec::from_iter(table) }
}

fn read_config(options: &Options) -> Result<CloudStorageConfig> {
    options.setting("sink.cloud-storage-config")
}

fn integer(uri: &Uri, name: &str) -> Result<Option<i64>> {
    codec::Options::of(uri).integer(name)
}

fn refuse_unsupported(options: &Options) -> Result<()> {
    if sink_options(options).word("transaction-atomicity").is_some_and(|level| level != "none") {
        return Err(Error::invalid(
            "transaction-atomicity must be none for files: a large transaction takes several",
        ));
    }
    Ok(())
}
