//! Refuses a MySQL target that is the source's own TiDB.

use spanfeed_cluster::tidb;
use spanfeed_core::{Error, Keyspace, Result};
use spanfeed_sink_mysql::Server;
use spanfeed_tikv::Client;

pub async fn refuse(target: &Server, source: &Client) -> Result<()> {
    let Some(identity) = target.tidb_identity().await? else { return Ok(()) };
    let address = &target.address;
    let refusal = |sign: String| {
        Error::invalid(format!(
            "the target at {address} is the source's own TiDB ({sign}), so the feed would write each \
             change back over its source; name another server in the sink URI"
        ))
    };

    // Running servers settle it either way. The cluster id does not: a restore can bring it along.
    let in_source = tidb::server_ids(source.pd(), source.keyspace()).await?;
    if let Some(in_source) = &in_source
        && let Some(in_target) = &identity.server_ids
        && !in_target.is_empty()
    {
        return match in_target.iter().find(|id| in_source.contains(id)) {
            Some(id) => Err(refusal(format!("its server {id} is registered in the source's PD"))),
            None => Ok(()),
        };
    }

    let cluster_id = source.pd().cluster_id();
    match identity.cluster_id {
        Some(other) if other != cluster_id => Ok(()),
        // The keyspaces of one PD share its id.
        Some(_) if source.keyspace() == Keyspace::V1Txn => {
            Err(refusal(format!("mysql.tidb has the source's cluster id, {cluster_id}")))
        }
        // A server that has lost touch with its PD registers again.
        _ if identity.server_ids.is_some_and(|ids| ids.is_empty()) => {
            Err(Error::unavailable(format!(
                "cannot tell whether the TiDB at {address} is the source's own, since it lists no \
                 running server; try again once it has reached its PD"
            )))
        }
        _ => {
            tracing::warn!("cannot tell whether the server at {address} is the source's own TiDB");
            Ok(())
        }
    }
}
