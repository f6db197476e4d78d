//! `spanfeed server`: one node of a cluster. A flag beats the file, which beats the default.

use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use spanfeed_compat::log_file::LogFile;
use spanfeed_compat::server::{LogFormat, ServerFile, ServerSettings, Size, split_list};
use spanfeed_compat::ticdc;
use spanfeed_core::Result;
use spanfeed_node::{Settings, version};
use tokio_util::sync::CancellationToken;

use crate::cli::logging::{self, Format, Level};
use crate::cli::{allocator, signals};

#[derive(clap::Args)]
#[command(args_override_self = true, allow_negative_numbers = true)]
pub struct Args {
    /// The source's PD members, as URLs separated by commas
    #[arg(long, value_name = "URLS", default_value = "http://127.0.0.1:2379")]
    pd: String,
    /// Keep the metadata in this etcd [default: the one inside PD]
    #[arg(long, value_name = "URLS")]
    etcd: Option<String>,
    /// Nodes of one name form a cluster, with its own feeds [default: default]
    #[arg(long, value_name = "NAME")]
    cluster_id: Option<String>,
    /// The server's TOML file; flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<String>,
    /// Serve the API and the metrics here [default: 127.0.0.1:8600]
    #[arg(long, value_name = "HOST:PORT")]
    addr: Option<String>,
    /// Where other nodes and the CLI reach this node [default: --addr]
    #[arg(long, value_name = "HOST:PORT")]
    advertise_addr: Option<String>,
    /// Holds spill files; nodes can share it [default: /tmp/cdc_data]
    #[arg(long, value_name = "DIRECTORY")]
    data_dir: Option<String>,
    /// For how long the source keeps changes for a feed that stands still [default: 86400]
    #[arg(long, value_name = "SECONDS")]
    gc_ttl: Option<i64>,
    /// Log to this file, and rotate it [default: standard output]
    #[arg(long, value_name = "FILE")]
    log_file: Option<String>,
    /// debug, info, warn or error [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// Memory for changes on their way, for all feeds; the process needs up to 64 MiB more [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Disk for sorting, for all feeds [default: half the free space]
    #[arg(long, value_name = "SIZE")]
    disk: Option<String>,
    /// The zone of feeds of tables that name none [default: the machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Holds the secrets that feeds name as {secret:NAME}
    #[arg(long, value_name = "DIRECTORY", help_heading = "Access")]
    secrets_dir: Option<String>,
    /// CA certificate in PEM; turns TLS on for the API, PD, etcd and TiKV
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    ca: Option<String>,
    /// This node's certificate in PEM
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    cert: Option<String>,
    /// This node's key in PEM
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    key: Option<String>,
    /// Admit only clients whose certificate has one of these common names, or this node's
    #[arg(long, value_name = "NAMES", help_heading = "Access")]
    cert_allowed_cn: Option<String>,
    /// Admit only requests that carry the bearer token in this file
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    token_file: Option<String>,
    /// Serve an address that is not loopback to anyone, with neither a token nor allowed names
    #[arg(long, help_heading = "Access")]
    allow_unauthenticated: bool,
    #[command(flatten)]
    tuning: TuningArgs,
}

#[derive(clap::Args)]
#[group(id = "tikv-cdc")]
#[command(next_help_heading = "Accepted for the sake of TiKV-CDC and TiCDC, without effect")]
struct TuningArgs {
    #[arg(long, value_name = "DURATION", value_parser = spanfeed_core::parse_duration)]
    owner_flush_interval: Option<Duration>,
    #[arg(long, value_name = "DURATION", value_parser = spanfeed_core::parse_duration)]
    processor_flush_interval: Option<Duration>,
    #[arg(long, value_name = "COUNT")]
    sorter_num_concurrent_worker: Option<i64>,
    #[arg(long, value_name = "COUNT")]
    sorter_num_workerpool_goroutine: Option<i64>,
    #[arg(long, value_name = "BYTES")]
    sorter_chunk_size_limit: Option<u64>,
    #[arg(long, value_name = "PERCENT")]
    sorter_max_memory_percentage: Option<i64>,
    #[arg(long, value_name = "BYTES")]
    sorter_max_memory_consumption: Option<u64>,
    #[arg(long, hide = true)]
    sort_dir: Option<String>,
}

pub async fn execute(args: Args) -> Result<()> {
    let ServerSettings { node, log_level, log_format, log_file, warnings } = args.settings()?;
    let level = if log_level.is_empty() { Level::Info } else { log_level.parse()? };
    let file = log_file.map(|(path, rotation)| LogFile::open(path, rotation)).transpose()?;
    let is_in_file = file.is_some();
    match log_format {
        Some(LogFormat::Text) => logging::choose_format(Format::Text),
        Some(LogFormat::Json) => logging::choose_format(Format::Json),
        None => {}
    }
    logging::start_for_server(level, file);
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    tracing::info!(
        release = %version::RELEASE,
        pd = %node.pd.endpoints.join(","),
        addr = %node.addr,
        gc_ttl = ?node.gc_ttl,
        lease = ?node.lease,
        memory = %ByteSize(node.memory_bytes as u64),
        "node starting"
    );
    let outcome = serve(&node, signals::stop_token()).await;
    match &outcome {
        Ok(()) => tracing::info!("node stopped"),
        Err(error) if is_in_file => tracing::error!(%error, "node failed"),
        Err(_) => {}
    }
    outcome
}

/// A node whose logs have been started.
pub async fn serve(settings: &Settings, stop: CancellationToken) -> Result<()> {
    allocator::keep_freed(settings.memory_bytes);
    let set_log_level = |name: &str| name.parse().map(logging::set_level).is_ok();
    spanfeed_node::serve(settings, spanfeed_feed::connectors(), set_log_level, stop).await
}

impl Args {
    fn settings(self) -> Result<ServerSettings> {
        let mut file = match self.config.as_deref() {
            None | Some("") => ServerFile::default(),
            Some(path) => ServerFile::read(Path::new(path))?,
        };
        let security = &mut file.security;
        overlay(&mut file.addr, self.addr);
        if file.addr.is_none() && ticdc::is_program_name() {
            file.addr = Some(ticdc::DEFAULT_ADDRESS.into());
        }
        overlay(&mut file.advertise_addr, self.advertise_addr);
        overlay(&mut file.etcd, self.etcd);
        overlay(&mut file.cluster_id, self.cluster_id);
        overlay(&mut file.data_dir, self.data_dir);
        overlay(&mut file.gc_ttl, self.gc_ttl);
        overlay(&mut file.log_file, self.log_file);
        overlay(&mut file.log_level, self.log_level);
        overlay(&mut file.memory, self.memory.map(Size::Text));
        overlay(&mut file.disk, self.disk.map(Size::Text));
        overlay(&mut file.tz, self.tz);
        overlay(&mut security.secrets_dir, self.secrets_dir);
        overlay(&mut security.ca_path, self.ca);
        overlay(&mut security.cert_path, self.cert);
        overlay(&mut security.key_path, self.key);
        overlay(&mut security.cert_allowed_cn, self.cert_allowed_cn.as_deref().map(split_list));
        overlay(&mut security.token_file, self.token_file);
        security.allow_unauthenticated |= self.allow_unauthenticated;

        let flags = self.tuning;
        let sorter = &mut file.sorter;
        overlay(&mut sorter.max_memory_consumption, flags.sorter_max_memory_consumption);
        overlay(&mut sorter.sort_dir, flags.sort_dir);
        file.validate(&self.pd)
    }
}

fn overlay<T>(setting: &mut T, flag: Option<impl Into<T>>) {
    if let Some(value) = flag {
        *setting = value.into();
    }
}
