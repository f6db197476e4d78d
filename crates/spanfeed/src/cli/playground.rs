//! `spanfeed playground`: one simulated cluster.

use std::net::ToSocketAddrs;

use spanfeed_core::{Error, Result};
use spanfeed_sim::{ApiVersion, Cluster, Config, Version};

use crate::cli::args::ModeArg;
use crate::cli::{signals, terminal};

pub const SHOP_PAUSE: std::time::Duration = std::time::Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Where PD listens; its other members and the stores take free ports beside it
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:2379")]
    addr: String,
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    stores: usize,
    /// Regions in the default keyspace
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    regions: usize,
    /// Keep splitting, merging, moving leaders and failing
    #[arg(long)]
    chaos: bool,
    /// Decides every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The TiKV to behave like: 6.5, 7.1, 7.5, 8.1 or 8.5
    #[arg(long, value_name = "VERSION", default_value = "8.1")]
    tikv_version: Version,
    /// 1, 1ttl or 2 [default: 2, or 1 for tables]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<ApiVersion>,
    /// The keys that --regions cuts up. API V2 serves both either way, and API V1 only these. With table it holds shop.item, and keeps changing that
    #[arg(long, value_enum, ignore_case = true, default_value = "raw")]
    mode: ModeArg,
    /// Keyspaces besides DEFAULT, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    keyspaces: Vec<String>,
    /// An etcd to stand for the one inside PD
    #[arg(long, value_name = "URL")]
    etcd: Option<String>,
}

pub async fn execute(args: Args) -> Result<()> {
    let stop = signals::stop_token();
    let Args {
        addr,
        stores,
        regions,
        chaos,
        seed,
        tikv_version: version,
        api_version,
        mode,
        keyspaces,
        etcd,
    } = args;
    let found = addr.to_socket_addrs().ok().and_then(|mut found| found.next());
    let addr = found
        .ok_or_else(|| Error::invalid(format!("invalid --addr {addr:?}: expected host:port")))?;
    let has_tables = matches!(mode, ModeArg::Table);
    let api_version =
        api_version.unwrap_or(if has_tables { ApiVersion::V1 } else { ApiVersion::V2 });
    if has_tables && api_version != ApiVersion::V1 {
        return Err(Error::invalid("--mode table needs --api-version 1"));
    }
    let config = Config {
        addr,
        stores,
        regions,
        chaos,
        seed,
        version,
        api_version,
        keyspaces,
        etcd,
        transactional: !matches!(mode, ModeArg::Raw),
        ..Config::default()
    };
    let cluster = start(config).await?;
    terminal::note(format_args!("a simulated cluster, kept in memory; PD is at {}", cluster.pd()));
    let mut shop = has_tables.then(|| spanfeed_sim::tidb::Shop::open(&cluster, seed));
    terminal::say("ready");
    while let Some(shop) = &mut shop
        && stop.run_until_cancelled(tokio::time::sleep(SHOP_PAUSE)).await.is_some()
    {
        shop.step(&cluster);
    }
    stop.cancelled().await;
    Ok(())
}

pub async fn start(config: Config) -> Result<Cluster> {
    let addr = config.addr;
    Cluster::start(config).await.map_err(|error| {
        Error::invalid(format!("cannot start a simulated cluster on {addr}: {error}"))
    })
}
