//! What tells one target from another, whatever its address.
//!
//! MySQL has a `server_uuid`, which is new after a failover, when rows may be missing. MariaDB and
//! TiDB have none, and get a row in `tidb_cdc.spanfeed_server`. That is a stored format.

use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, Result};

use crate::connection::Connection;
use crate::errors::{NO_SUCH_VARIABLE, unless};
use crate::server::Server;

const READ: &str = "SELECT id FROM tidb_cdc.spanfeed_server WHERE version = 1";
const CREATE: [&str; 3] = [
    "CREATE DATABASE IF NOT EXISTS tidb_cdc",
    "CREATE TABLE IF NOT EXISTS tidb_cdc.spanfeed_server (version INT PRIMARY KEY, id CHAR(36) NOT NULL)",
    "INSERT IGNORE INTO tidb_cdc.spanfeed_server VALUES (1, UUID())",
];
const UNREADABLE: [u16; 4] = [1044, 1049, 1142, 1146];
/// The user lacks a privilege, or the server is read-only.
const UNWRITABLE: [u16; 4] = [1044, 1142, 1290, 1836];

impl Server {
    /// `None` for a server that has no id yet. This writes nothing.
    pub async fn id(&self) -> Result<Option<String>> {
        let mut connection = self.connect().await?;
        let id = self.within(self.call_timeout, read(&mut connection)).await?;
        connection.close().await;
        Ok(id)
    }

    /// Gives the server an id if it has none and our user may. From then on, sinks of this value and
    /// its clones write to no other server.
    pub async fn bind(&self) -> Result<Option<String>> {
        let mut connection = self.connect().await?;
        let id = self.within(self.call_timeout, read_or_create(&mut connection)).await?;
        connection.close().await;
        Ok(id.map(|id| self.bound_id.get_or_init(|| id).clone()))
    }

    /// An address can lead to another server at any reconnection.
    pub(crate) async fn refuse_other(&self, connection: &mut Connection) -> Result<()> {
        let Some(bound) = self.bound_id.get() else { return Ok(()) };
        if self.within(self.call_timeout, read(connection)).await?.as_ref() == Some(bound) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "MySQL at {} is no longer {bound}, which this feed was writing to; if it holds all that the \
             feed has delivered, go on with --target-has-data",
            self.address
        )))
    }
}

async fn read(connection: &mut Connection) -> mysql_async::Result<Option<String>> {
    let mut id: Option<String> = None;
    if !connection.is_tidb {
        let uuid = connection.query_first("SELECT @@server_uuid").await;
        id = unless(&NO_SUCH_VARIABLE, uuid)?.flatten();
    }
    if id.is_none() {
        id = unless(&UNREADABLE, connection.query_first(READ).await)?.flatten();
    }
    Ok(id.map(|id| format!("server {id}")))
}

async fn read_or_create(connection: &mut Connection) -> mysql_async::Result<Option<String>> {
    if let Some(id) = read(connection).await? {
        return Ok(Some(id));
    }
    for statement in CREATE {
        unless(&UNWRITABLE, unless(&UNREADABLE, connection.query_drop(statement).await))?;
    }
    read(connection).await
}
