//! Flags that several commands share.

pub mod request;
mod selection;
mod skip_ddl;
mod time;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use spanfeed_core::key::Format;
use spanfeed_core::{Error, Mode, OnMismatch, Result, Span, Ts};
use spanfeed_engine::{Spill, State};
use spanfeed_sink::Delivery;
use spanfeed_tikv::{Network, Pd, Tls};

pub use self::selection::Selection;
pub use self::skip_ddl::SkipDdlArgs;
pub use self::time::When;
use crate::config::FeedFile;
use crate::spill;

pub const MEMORY_MIN: ByteSize = ByteSize::mib(4);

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
    pub async fn connect(&self) -> Result<Pd> {
        let connect = async {
            let tls = Tls::load(self.ca.as_deref(), self.cert.as_deref(), self.key.as_deref())?;
            Pd::connect(&self.pd, Network::shared(tls)).await
        };
        connect.await.map_err(|error| error.context("source"))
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
        self.select_in(self.tz.as_deref())
    }

    /// With `zone` in place of `--tz`.
    pub fn select_in(&self, zone: Option<&str>) -> Result<Selection> {
        let mut file = FeedFile::load(self.mode(), self.config.as_deref(), zone)?;
        let filter = &mut file.filter;
        for (setting, flag) in [
            (&mut filter.key_prefix, &self.key_prefix),
            (&mut filter.key_pattern, &self.key_pattern),
            (&mut filter.value_pattern, &self.value_pattern),
        ] {
            flag.iter().for_each(|text| setting.clone_from(text));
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
}

impl ChangeArgs {
    pub fn delivery(&self) -> Option<Delivery> {
        self.delivery.map(|delivery| match delivery {
            DeliveryArg::Eager => Delivery::Eager,
            DeliveryArg::Ordered => Delivery::Ordered,
        })
    }

    /// Where a new feed starts. `now` is a ts that PD has given.
    pub fn first_state(&self, mode: Mode, span: Span, now: Ts) -> Result<State> {
        if self.copy {
            let target_ts = self.target_ts.and_then(|when| when.resolve(now));
            return Ok(State::copying(mode, span, now, target_ts.unwrap_or(Ts::MAX)));
        }
        let Some(start_ts) = self.start_ts.and_then(|when| when.resolve(now)) else {
            return Ok(State::starting(span, State::start_at(mode, now)));
        };
        start_ts.refuse_future_start(now)?;
        Ok(State::starting_after(mode, span, start_ts))
    }

    pub fn target(&self, state: &State, now: Ts) -> Result<Ts> {
        match self.target_ts.and_then(|when| when.resolve(now)) {
            Some(target_ts) if target_ts <= state.start_ts => Err(Error::invalid(format!(
                "target-ts {target_ts} must be larger than start-ts: {}",
                state.start_ts
            ))),
            target_ts => Ok(target_ts.unwrap_or(Ts::MAX)),
        }
    }
}

impl LimitArgs {
    pub fn spill(&self, directory: &Path) -> Result<Spill> {
        spill::prepare(directory, self.disk)
    }
}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.trim()
        .parse()
        .map(|ByteSize(bytes)| bytes)
        .map_err(|_| "expected a size such as 512MiB or 2GiB")
}

pub fn parse_memory(text: &str) -> Result<usize, String> {
    match parse_size(text)? {
        bytes if bytes < MEMORY_MIN.0 => Err(format!("it must be at least {MEMORY_MIN}")),
        bytes => Ok(usize::try_from(bytes).unwrap_or(usize::MAX)),
    }
}
