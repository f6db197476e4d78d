//! What a feed and a restore ask of a server.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use spanfeed_core::{Error, Progress, Result, Ts, identity};
use spanfeed_schema::TableSchema;
use spanfeed_sink::{
    Context, Destination, Options, Schemas, Sink, SourceCluster, Store, TableFit, TableStore,
};

use crate::atomic::feed_position;
use crate::consistency::Consistency;
use crate::ddl::DdlJournal;
use crate::pool::Pool;
use crate::server::Server;
use crate::sink::MysqlSink;
use crate::{contents, own_tidb, stored_table};

/// A server that has taken our login.
pub(crate) struct MysqlDestination {
    pub server: Server,
    /// For `verify`. Each sink has its own.
    pool: Arc<Pool>,
    consistency: Consistency,
    selects_columns: bool,
}

impl MysqlDestination {
    pub async fn connect(options: &Options) -> Result<Self> {
        let server = Server::new(options)?;
        let consistency = Consistency::read(options)?;
        let connection = server.connect().await?;
        let is_tidb = connection.is_tidb;
        connection.close().await;
        if consistency.sync_points.is_some() && !is_tidb {
            return Err(Error::invalid(format!(
                "enable-sync-point needs TiDB, and the server at {} is none; for consistent reads \
                 there, set transaction-atomicity to feed",
                server.address
            )));
        }
        if server.is_bidirectional && !is_tidb {
            return Err(Error::invalid(format!(
                "bdr-mode needs TiDB, and the server at {} is none",
                server.address
            )));
        }
        let selectors: Vec<Value> = options.setting("sink.column-selectors")?;
        let pool = Arc::new(Pool::new(server.clone()));
        Ok(Self { server, pool, consistency, selects_columns: !selectors.is_empty() })
    }
}

#[async_trait]
impl Destination for MysqlDestination {
    fn check_local_files(&self) -> Result<()> {
        Ok(())
    }

    async fn refuse_source(&self, source: &dyn SourceCluster) -> Result<()> {
        own_tidb::refuse(&self.server, source).await
    }

    async fn id(&self) -> Result<Option<String>> {
        self.server.id().await
    }

    /// Each table is compared with the target's at its first row, since a copy creates it.
    fn check_tables(&self, _: &mut Schemas<'_>) -> Result<()> {
        if self.selects_columns {
            return Err(Error::invalid("sink.column-selectors is only for Kafka and Pulsar"));
        }
        Ok(())
    }

    fn store(&self) -> Store<'_> {
        Store::Tables(self)
    }

    async fn probe(&self, _: &Context) -> Result<Option<Progress>> {
        Ok(None)
    }

    async fn bind(&self, target: &mut identity::Target) -> Result<()> {
        target.id = self.server.bind().await?;
        Ok(())
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(Box::new(MysqlSink::open(&self.server, self.consistency, context).await?))
    }
}

#[async_trait]
impl TableStore for MysqlDestination {
    async fn filled_tables(&self, tables: &[(&str, &str)]) -> Result<Vec<String>> {
        contents::filled_tables(&self.server, tables).await
    }

    async fn checksums(&self, filled_tables: &[String]) -> Result<Vec<Option<u64>>> {
        contents::checksums(&self.server, filled_tables).await
    }

    async fn replay_floor(&self, feed_id: &str) -> Result<Option<Ts>> {
        let mut connection = self.server.connect().await?;
        let journal_ts = DdlJournal::new(feed_id).ts(&self.server, &mut connection).await?;
        let position = feed_position(&self.server, &mut connection, feed_id).await?;
        connection.close().await;
        Ok(journal_ts.max(position))
    }

    fn bind_to(&self, id: &str) {
        self.server.bound_id.get_or_init(|| id.to_owned());
    }

    async fn open_table(&self, schema: &TableSchema) -> Result<TableFit> {
        stored_table::open(&self.pool, schema).await
    }
}
