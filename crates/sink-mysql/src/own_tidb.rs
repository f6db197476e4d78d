//! Refuses a target that is the source's own TiDB.

use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, Keyspace, Result};
use spanfeed_sink::SourceCluster;

use crate::errors::unless;
use crate::server::Server;

/// Any user may read it, and it is read from the etcd of the cluster's PD.
const SERVER_IDS: &str = "SELECT ddl_id FROM information_schema.tidb_servers_info";
/// Only newer releases write the row, and reading it takes a privilege.
const CLUSTER_ID: &str = "SELECT variable_value FROM mysql.tidb WHERE variable_name = 'cluster_id'";
const UNKNOWN_TABLE: [u16; 3] = [1049, 1109, 1146];
const DENIED: [u16; 4] = [1044, 1142, 1143, 1227];

/// Each part is `None` if the server does not show it to our user.
#[derive(Debug)]
struct TidbIdentity {
    /// Of the cluster's running TiDB servers, each of which draws a UUID when it starts.
    server_ids: Option<Vec<String>>,
    /// Of its PD, as noted in a row that a dump can carry into another cluster.
    cluster_id: Option<u64>,
}

pub(crate) async fn refuse(target: &Server, source: &dyn SourceCluster) -> Result<()> {
    let Some(identity) = target.tidb_identity().await? else { return Ok(()) };
    let address = &target.address;
    let refusal = |sign: String| {
        Error::invalid(format!(
            "the target at {address} is the source's own TiDB ({sign}), so the feed would write each \
             change back over its source; name another server in the sink URI"
        ))
    };

    // Running servers settle it either way. The cluster id does not: a restore can bring it along.
    let in_source = source.tidb_server_ids().await?;
    if let Some(in_source) = &in_source
        && let Some(in_target) = &identity.server_ids
        && !in_target.is_empty()
    {
        return match in_target.iter().find(|id| in_source.contains(id)) {
            Some(id) => Err(refusal(format!("its server {id} is registered in the source's PD"))),
            None => Ok(()),
        };
    }

    let cluster_id = source.client().pd().cluster_id();
    match identity.cluster_id {
        Some(other) if other != cluster_id => Ok(()),
        // The keyspaces of one PD share its id.
        Some(_) if source.client().keyspace() == Keyspace::V1Txn => {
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

impl Server {
    /// `None` if it is no TiDB. The version cannot tell, since TiDB can be set to show any.
    async fn tidb_identity(&self) -> Result<Option<TidbIdentity>> {
        let mut connection = self.connect().await?;
        let ask = async {
            let listing = unless(&DENIED, connection.query(SERVER_IDS).await);
            let Some(server_ids) = unless(&UNKNOWN_TABLE, listing)? else { return Ok(None) };
            let row = unless(&DENIED, connection.query_first(CLUSTER_ID).await);
            let text: Option<Option<String>> = unless(&UNKNOWN_TABLE, row)?.flatten().flatten();
            let cluster_id = text.flatten().and_then(|text| text.parse().ok());
            Ok(Some(TidbIdentity { server_ids, cluster_id }))
        };
        let identity = self.within(self.call_timeout, ask).await?;
        connection.close().await;
        Ok(identity)
    }
}
