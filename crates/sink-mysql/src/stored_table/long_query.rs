//! Stops a query whose reader has given up.

use std::sync::Arc;

use mysql_async::prelude::Queryable;
use spanfeed_core::Result;

use crate::connection::Connection;
use crate::pool::Pool;

/// The driver reads a dropped connection's answer to its end, and until then the query keeps any DDL on
/// its table waiting. So dropping this kills the query.
pub(super) struct LongQuery {
    pool: Arc<Pool>,
    /// `None` once the query has ended.
    connection_id: Option<u64>,
}

impl LongQuery {
    /// For the next query on `connection`.
    pub async fn on(pool: &Arc<Pool>, connection: &mut Connection) -> Result<Self> {
        let server = &pool.server;
        // TiDB's ids can be wider than the one in its greeting.
        let read = connection.query_first("SELECT CONNECTION_ID()");
        let connection_id = server.within(server.call_timeout, read).await?;
        Ok(Self { pool: pool.clone(), connection_id })
    }

    pub fn end(mut self) {
        self.connection_id = None;
    }
}

impl Drop for LongQuery {
    fn drop(&mut self) {
        if let Some(id) = self.connection_id {
            tokio::spawn(kill(self.pool.clone(), id));
        }
    }
}

/// Nobody waits for it. It fails if the query has ended with its connection.
async fn kill(pool: Arc<Pool>, connection_id: u64) -> Result<()> {
    let server = &pool.server;
    let mut connection = pool.take().await?;
    let kill = connection.query_drop(format!("KILL QUERY {connection_id}"));
    server.within(server.call_timeout, kill).await?;
    pool.give_back(connection);
    Ok(())
}
