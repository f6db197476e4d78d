//! What TiDB and its tools announce in the etcd of the source's PD, whatever `--etcd` names.

use spanfeed_core::{Keyspace, Result};
use spanfeed_tikv::Pd;

use crate::Etcd;

const SERVERS: &str = "/tidb/server/info/";

/// The ids of the TiDB servers that run on `keyspace`. `None` if PD serves no etcd.
pub async fn server_ids(pd: &Pd, keyspace: Keyspace) -> Result<Option<Vec<String>>> {
    let prefix = match keyspace {
        Keyspace::V1 | Keyspace::V1Txn => SERVERS.to_owned(),
        Keyspace::V2(_) => format!("/keyspaces/tidb/{}{SERVERS}", keyspace.id()),
    };
    names_under(pd, &prefix).await
}

async fn names_under(pd: &Pd, prefix: &str) -> Result<Option<Vec<String>>> {
    let Some(pairs) = Etcd::inside(pd).list_if_served(prefix).await? else { return Ok(None) };
    let keys = pairs.iter().map(|pair| String::from_utf8_lossy(&pair.key));
    Ok(Some(keys.filter_map(|key| key.strip_prefix(prefix).map(str::to_owned)).collect()))
}
