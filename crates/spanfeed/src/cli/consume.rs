//! `spanfeed consume`: applies a topic or a folder to a sink. It takes the flags of TiKV-CDC's consumer.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_core::Result;
use spanfeed_feed::{connectors, parse_memory};
use spanfeed_replay::{ConsumeOptions, consume};

use crate::cli::args::{ModeArg, SkipDdlArgs};
use crate::cli::{logging, signals};

#[derive(clap::Parser)]
pub struct Args {
    /// The topic to read: kafka://BROKER[,BROKER]/TOPIC[?consumer-group-id=NAME], or a folder such as s3://BUCKET/FOLDER
    #[arg(long, value_name = "URI")]
    upstream_uri: String,
    /// Where changes go, as for `run --sink-uri`
    #[arg(long, value_name = "URI")]
    downstream_uri: String,
    /// The mode of the feed that wrote the topic, and so of a TiKV target
    #[arg(long, value_enum, ignore_case = true, default_value = "raw")]
    mode: ModeArg,
    #[command(flatten)]
    skip_ddl: SkipDdlArgs,
    /// The authority that signed Kafka's certificates; turns TLS on
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// Our certificate for Kafka
    #[arg(long, value_name = "FILE")]
    cert: Option<String>,
    /// The key of --cert
    #[arg(long, value_name = "FILE")]
    key: Option<String>,
    /// How long the topic may take to appear
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = spanfeed_core::parse_duration)]
    wait_topic: Duration,
    /// Where the group has no offset, start at the oldest record although earlier ones have been deleted
    #[arg(long)]
    target_has_data: bool,
    /// Memory for changes on their way; the process needs up to 64 MiB more
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = parse_memory)]
    memory: usize,
    /// Append the log to this file [default: standard error]
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "info")]
    log_level: logging::Level,
    /// The zone that the feed shows a table's TIMESTAMP values in [default: the machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
}

pub async fn execute(args: Args) -> Result<()> {
    match &args.log_file {
        Some(path) => logging::start_in_file(args.log_level, path)?,
        None => logging::start(args.log_level),
    }
    let options = ConsumeOptions {
        upstream_uri: args.upstream_uri.parse()?,
        downstream_uri: args.downstream_uri.parse()?,
        mode: args.mode.into(),
        skipped_ddl_ts: args.skip_ddl.ts,
        ca: args.ca,
        cert: args.cert,
        key: args.key,
        wait_topic: args.wait_topic,
        target_has_data: args.target_has_data,
        memory_bytes: args.memory,
        zone: args.tz,
    };
    consume(&connectors(), &options, signals::stop_token()).await
}
