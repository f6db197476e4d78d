//! What TiDB and its tools announce in the etcd of the source's PD, whatever `--etcd` names.

use serde::Deserialize;
use spanfeed_core::{Error, Keyspace, Mode, Result};
use spanfeed_tikv::Pd;

use crate::Etcd;

const SERVERS: &str = "/tidb/server/info/";
/// Below it are `import-into/<task>`, `lightning/<task>` and `restore/<task>`, each on a lease.
const IMPORTS: &str = "/tidb/brie/import/";

/// The ids of the TiDB servers that run on `keyspace`. `None` if PD serves no etcd.
pub async fn server_ids(pd: &Pd, keyspace: Keyspace) -> Result<Option<Vec<String>>> {
    let prefix = match keyspace {
        Keyspace::V1 | Keyspace::V1Txn => SERVERS.to_owned(),
        Keyspace::V2(_) => format!("/keyspaces/tidb/{}{SERVERS}", keyspace.id()),
    };
    names_under(pd, &prefix).await
}

/// The `host:port` at which each of them takes SQL connections.
pub async fn server_addresses(pd: &Pd) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Server {
        ip: String,
        listening_port: u16,
    }
    let pairs = Etcd::inside(pd).list_if_served(SERVERS).await?.unwrap_or_default();
    let servers = pairs.iter().filter_map(|pair| serde_json::from_slice(&pair.value).ok());
    let address = |Server { ip, listening_port: port }| {
        if ip.contains(':') { format!("[{ip}]:{port}") } else { format!("{ip}:{port}") }
    };
    Ok(servers.map(address).collect())
}

/// Fails for a feed of tables while a physical import or a restore runs.
///
/// An import can begin until the feed has its marker, so only a call after that is the last word.
pub async fn refuse_import(pd: &Pd, mode: Mode) -> Result<()> {
    if mode != Mode::Table {
        return Ok(());
    }
    match names_under(pd, IMPORTS).await?.unwrap_or_default().first() {
        None => Ok(()),
        Some(task) => Err(Error::invalid(format!(
            "the source is running a physical import or a restore ({task}), whose rows no feed \
             sees; start the feed once that has ended, with --copy if the sink needs those rows"
        ))
        .with_code("ErrUpstreamHasRunningImport")),
    }
}

async fn names_under(pd: &Pd, prefix: &str) -> Result<Option<Vec<String>>> {
    let Some(pairs) = Etcd::inside(pd).list_if_served(prefix).await? else { return Ok(None) };
    let keys = pairs.iter().map(|pair| String::from_utf8_lossy(&pair.key));
    Ok(Some(keys.filter_map(|key| key.strip_prefix(prefix).map(str::to_owned)).collect()))
}
