//! `spanfeed run`: one feed, with its checkpoint in a file.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_api::{Admission, Credentials};
use spanfeed_core::{Error, Mode, Rate, Result};
use spanfeed_feed::{FeedSpec, check_skipped_ddl, connectors, database_schemes};
use spanfeed_run::{MonitorOptions, RunOptions};

use crate::cli::args::{ChangeArgs, Existing, KeyArgs, LimitArgs, PdArgs, SkipDdlArgs};
use crate::cli::{allocator, logging, signals, terminal};

#[derive(clap::Parser)]
pub struct Args {
    /// Where changes go: tikv://PD[,PD], kafka://BROKER[,BROKER]/TOPIC?protocol=..., pulsar://BROKER/TOPIC?protocol=..., mysql://USER:PASSWORD@HOST:PORT, STORAGE?protocol=... for files, redo://STORAGE or blackhole://
    #[arg(long, value_name = "URI")]
    sink_uri: String,
    /// Holds the checkpoint that a restart resumes from [default: one per feed under ~/.local/state/spanfeed]
    #[arg(long, value_name = "DIRECTORY")]
    data_dir: Option<PathBuf>,
    /// What a copy does with the keys or rows that a TiKV or MySQL target already has; only TiKV's can be replaced [default: refuse]
    #[arg(long, value_enum, ignore_case = true, requires = "copy")]
    existing: Option<Existing>,
    /// Resume although the target, the filter or the tables have changed, since the target holds their data so far
    #[arg(long)]
    target_has_data: bool,
    /// When resuming, empty this table in the target and copy it again, while the others run on; may be repeated
    #[arg(long = "resync-table", value_name = "DB.TABLE")]
    resync_tables: Vec<String>,
    #[command(flatten)]
    skip_ddl: SkipDdlArgs,
    /// Changes a second, such as 5000, or bytes a second, such as 10MiB
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<Rate>,
    /// For how long the source keeps changes while the feed is down
    #[arg(long, value_name = "SECONDS", default_value_t = 86_400, value_parser = clap::value_parser!(u32).range(1..))]
    gc_ttl: u32,
    #[command(flatten)]
    monitor: MonitorArgs,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "info")]
    log_level: logging::Level,
    #[command(flatten)]
    pd: PdArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    changes: ChangeArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
struct MonitorArgs {
    /// Serve /metrics, /health and /tables here
    #[arg(long, value_name = "HOST:PORT")]
    addr: Option<String>,
    /// On --addr, admit only requests that carry the bearer token in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// On --addr, admit only clients whose certificate has one of these common names, or that of --cert
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    cert_allowed_cn: Vec<String>,
    /// Serve an --addr that is not loopback to anyone, with neither a token nor allowed names
    #[arg(long)]
    allow_unauthenticated: bool,
}

/// Returns the exit code.
pub async fn execute(args: Args) -> Result<i32> {
    logging::start(args.log_level);
    allocator::keep_freed(args.limits.memory);
    let stop = signals::stop_token();
    let mut selection = args.keys.select()?;
    check_skipped_ddl(selection.mode, &args.skip_ddl.ts)?;
    selection.skip_ddl(&args.skip_ddl.ts);
    let connectors = connectors();
    let spec =
        FeedSpec::new(&connectors, selection, args.sink_uri.parse()?, args.changes.delivery())?;
    if args.existing == Some(Existing::Replace) && !spec.writes_keys() {
        let schemes = database_schemes(&connectors, Mode::Raw);
        return Err(Error::invalid(format!("--existing replace needs a {schemes} sink")));
    }
    let options = RunOptions {
        pd: args.pd.config(),
        bounds: args.changes.bounds(args.existing),
        data_dir: args.data_dir,
        target_has_data: args.target_has_data,
        resync_tables: args.resync_tables,
        rate: args.rate_limit,
        gc_ttl: Duration::from_secs(args.gc_ttl.into()),
        memory_bytes: args.limits.memory,
        disk_bytes: args.limits.disk,
        monitor: args.monitor.options(&args.pd),
    };
    spanfeed_run::run(spec, options, terminal::show_status, stop).await.map(terminal::exit_code)
}

impl MonitorArgs {
    /// `None` without `--addr`.
    fn options(&self, pd: &PdArgs) -> Option<MonitorOptions> {
        Some(MonitorOptions { address: self.addr.clone()?, admission: self.admission(pd) })
    }

    fn admission(&self, pd: &PdArgs) -> Admission {
        let names = self.cert_allowed_cn.iter().map(|name| name.trim().to_owned());
        let allowed_names = Vec::from_iter(names.filter(|name| !name.is_empty()));
        let token_file = self.token_file.clone();
        // The certificate is there for PD, so a port that asks nothing of its clients stays plain.
        let is_guarded = token_file.is_some() || !allowed_names.is_empty();
        let credentials = if is_guarded && pd.cert.is_some() {
            let PdArgs { ca, cert, key, .. } = pd.clone();
            Credentials { ca, cert, key, token_file, login: None }
        } else {
            Credentials { token_file, ..Credentials::default() }
        };
        let allow_unauthenticated = self.allow_unauthenticated;
        Admission { credentials, allowed_names, allow_unauthenticated, ..Admission::default() }
    }
}
