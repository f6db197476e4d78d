//! What tells one TiDB cluster from another.

use mysql_async::prelude::Queryable;
use spanfeed_core::Result;

use crate::Server;
use crate::server::unless;

/// Any user may read it, and it is read from the etcd of the cluster's PD.
const SERVER_IDS: &str = "SELECT ddl_id FROM information_schema.tidb_servers_info";
/// Only newer releases write the row, and reading it takes a privilege.
const CLUSTER_ID: &str = "SELECT variable_value FROM mysql.tidb WHERE variable_name = 'cluster_id'";
const UNKNOWN_TABLE: [u16; 3] = [1049, 1109, 1146];
const DENIED: [u16; 4] = [1044, 1142, 1143, 1227];

/// Each part is `None` if the server does not show it to our user.
#[derive(Debug)]
pub struct TidbIdentity {
    /// Of the cluster's running TiDB servers, each of which draws a UUID when it starts.
    pub server_ids: Option<Vec<String>>,
    /// Of its PD, as noted in a row that a dump can carry into another cluster.
    pub cluster_id: Option<u64>,
}

impl Server {
    /// `None` if it is no TiDB. The version cannot tell, since TiDB can be set to show any.
    pub async fn tidb_identity(&self) -> Result<Option<TidbIdentity>> {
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
        let _ = connection.disconnect().await;
        Ok(identity)
    }
}
