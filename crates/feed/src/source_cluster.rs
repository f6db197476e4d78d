//! A feed's source, as a sink may ask of it.

use async_trait::async_trait;
use spanfeed_cluster::tidb;
use spanfeed_core::Result;
use spanfeed_sink::SourceCluster;
use spanfeed_tikv::Client;

pub struct SourceClient<'a>(pub &'a Client);

#[async_trait]
impl SourceCluster for SourceClient<'_> {
    fn client(&self) -> &Client {
        self.0
    }

    async fn tidb_server_ids(&self) -> Result<Option<Vec<String>>> {
        tidb::server_ids(self.0.pd(), self.0.keyspace()).await
    }
}
