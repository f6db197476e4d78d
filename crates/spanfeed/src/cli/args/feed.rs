//! The flags that say what a feed reads.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use spanfeed_api::model::{FeedRequest, FilterRequest};
use spanfeed_capture::PdConfig;
use spanfeed_core::key::Format;
use spanfeed_core::{Mode, OnMismatch, Result};
use spanfeed_feed::{Bounds, CopyMode, Selection, When, file, parse_memory, parse_size};
use spanfeed_sink::Delivery;

use super::request::{name, spell};

/// How to reach the source.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Source")]
pub struct PdArgs {
    /// The source's PD members, as host:port or URLs, separated by commas
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',', default_value = "127.0.0.1:2379")]
    pub pd: Vec<String>,
    /// CA certificate in PEM; turns TLS on for the source
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Client certificate in PEM
    #[arg(long, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// Client key in PEM
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
}

/// Which keys.
#[derive(clap::Args)]
#[command(next_help_heading = "Keys")]
pub struct KeyArgs {
    /// What the keys are [default: raw]
    #[arg(long, value_enum, ignore_case = true)]
    mode: Option<ModeArg>,
    /// The source's keyspace [default: DEFAULT]
    #[arg(long, value_name = "NAME")]
    keyspace: Option<String>,
    /// The first key of the range
    #[arg(long, value_name = "KEY", default_value = "", hide_default_value = true)]
    start_key: OsString,
    /// The key just past the range
    #[arg(long, value_name = "KEY", default_value = "", hide_default_value = true)]
    end_key: OsString,
    /// How --start-key and --end-key are spelled
    #[arg(long, value_enum, ignore_case = true, default_value = "hex")]
    format: KeyFormat,
    /// Only keys that start with this text, in which \xHH is a byte
    #[arg(long, visible_alias = "prefix", value_name = "TEXT")]
    key_prefix: Option<String>,
    /// Only keys in which this regular expression matches
    #[arg(long, value_name = "PATTERN")]
    key_pattern: Option<String>,
    /// Only puts in whose value this regular expression matches
    #[arg(long, value_name = "PATTERN")]
    value_pattern: Option<String>,
    /// What becomes of a put that fails --value-pattern [default: delete, and for `watch` drop]
    #[arg(long, value_enum, ignore_case = true)]
    on_mismatch: Option<Mismatch>,
    /// A feed's TOML file; flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The zone that a table's TIMESTAMP values are shown in: an IANA name or an offset [default: the machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
}

/// Which changes of those keys, and in what order.
#[derive(clap::Args)]
#[command(next_help_heading = "Changes")]
pub struct ChangeArgs {
    /// Deliver changes after this: a ts, a date and time, or an offset such as -10m [default: now]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    pub start_ts: Option<When>,
    /// Stop once everything up to this is delivered [default: never]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    pub target_ts: Option<When>,
    /// Deliver the existing data first
    #[arg(long, conflicts_with = "start_ts")]
    pub copy: bool,
    /// Send each change at once, or wait and send by commit ts [default: eager for raw keys, except to Kafka]
    #[arg(long, value_enum, ignore_case = true)]
    delivery: Option<DeliveryArg>,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Memory for changes on their way; the process needs up to 64 MiB more
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = parse_memory)]
    pub memory: usize,
    /// Disk for sorting, in ordered delivery [default: half the free space]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub disk: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ModeArg {
    /// RawKV on API V2
    Raw,
    /// TxnKV on API V1 or V2
    Txn,
    /// TiDB's tables
    Table,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Existing {
    /// Write over them, and leave those that the source lacks
    Keep,
    /// Write over them, and delete those that the source lacks
    Replace,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KeyFormat {
    Hex,
    Raw,
    Escaped,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mismatch {
    Drop,
    Delete,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DeliveryArg {
    Eager,
    Ordered,
}

impl From<ModeArg> for Mode {
    fn from(mode: ModeArg) -> Self {
        match mode {
            ModeArg::Raw => Self::Raw,
            ModeArg::Txn => Self::Txn,
            ModeArg::Table => Self::Table,
        }
    }
}

impl PdArgs {
    pub fn config(&self) -> PdConfig {
        let Self { pd, ca, cert, key } = self.clone();
        PdConfig { endpoints: pd, ca, cert, key }
    }
}

impl KeyArgs {
    pub fn mode(&self) -> Mode {
        self.mode.map_or(Mode::Raw, Into::into)
    }

    /// Makes `mode` the default.
    pub fn assume(&mut self, mode: ModeArg) {
        self.mode.get_or_insert(mode);
    }

    pub fn select(&self) -> Result<Selection> {
        let mut file = file::load(self.mode(), self.config.as_deref(), self.tz.as_deref())?;
        let filter = &mut file.filter;
        for (setting, flag) in [
            (&mut filter.key_prefix, &self.key_prefix),
            (&mut filter.key_pattern, &self.key_pattern),
            (&mut filter.value_pattern, &self.value_pattern),
        ] {
            if let Some(text) = flag {
                setting.clone_from(text);
            }
        }
        filter.on_mismatch = match self.on_mismatch {
            None => filter.on_mismatch,
            Some(Mismatch::Drop) => Some(OnMismatch::Drop),
            Some(Mismatch::Delete) => Some(OnMismatch::Delete),
        };
        let format = match self.format {
            KeyFormat::Hex => Format::Hex,
            KeyFormat::Raw => Format::Raw,
            KeyFormat::Escaped => Format::Escaped,
        };
        let range = format.decode_range(self.start_key.as_bytes(), self.end_key.as_bytes())?;
        Selection::new(self.mode(), self.keyspace.clone(), &range, file)
    }

    pub fn request(&self, is_update: bool) -> Result<FeedRequest> {
        let path = self.config.as_deref();
        // The first reading checks the file, and its errors name lines.
        let check = |mode| file::load(mode, path, None);
        // An update need not repeat the mode.
        check(self.mode()).or_else(|error| {
            if is_update && self.mode.is_none() {
                check(Mode::Table).or(Err(error))
            } else {
                Err(error)
            }
        })?;
        let [format, start_key, end_key] =
            spell(&name(&self.format), &self.start_key, &self.end_key)?;
        Ok(FeedRequest {
            mode: self.mode.as_ref().map(name).unwrap_or_default(),
            timezone: self.tz.clone().unwrap_or_default(),
            keyspace: self.keyspace.clone().unwrap_or_default(),
            format,
            start_key,
            end_key,
            filter: FilterRequest {
                key_prefix: self.key_prefix.clone(),
                key_pattern: self.key_pattern.clone(),
                value_pattern: self.value_pattern.clone(),
                on_mismatch: self.on_mismatch.as_ref().map(name),
            },
            config: path.map(file::read_json).transpose()?,
            ..FeedRequest::default()
        })
    }
}

impl ChangeArgs {
    pub fn delivery(&self) -> Option<Delivery> {
        self.delivery.map(|delivery| match delivery {
            DeliveryArg::Eager => Delivery::Eager,
            DeliveryArg::Ordered => Delivery::Ordered,
        })
    }

    pub fn bounds(&self, existing: Option<Existing>) -> Bounds {
        let copy = match existing {
            None => CopyMode::Refuse,
            Some(Existing::Keep) => CopyMode::Keep,
            Some(Existing::Replace) => CopyMode::Replace,
        };
        Bounds {
            start_ts: self.start_ts,
            target_ts: self.target_ts,
            copy: self.copy.then_some(copy),
        }
    }

    /// Leaves the times to the caller, who has the source's clock.
    pub fn fill(&self, request: &mut FeedRequest) {
        request.copy = self.copy;
        request.delivery = self.delivery.as_ref().map(name).unwrap_or_default();
    }
}
