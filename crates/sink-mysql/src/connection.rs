//! A connection, with what its server said of itself when it was made.

use std::ops::{Deref, DerefMut};

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

const FACTS: &str = "SELECT VERSION(), _utf8mb4'a' = _utf8mb4'A' COLLATE utf8mb4_general_ci";

/// An address can lead to another server at any reconnection, so these facts are not the `Server`'s.
pub(crate) struct Connection {
    client: Conn,
    /// As `VERSION()` shows it.
    pub version: String,
    pub is_tidb: bool,
    /// It is a TiDB without the new collations.
    pub compares_bytes: bool,
}

impl Connection {
    pub async fn new(mut client: Conn) -> mysql_async::Result<Self> {
        let facts = client.query_first(FACTS).await?;
        let (version, folds_case): (String, bool) = facts.unwrap_or((String::new(), true));
        let is_tidb = version.contains("TiDB");
        Ok(Self { client, version, is_tidb, compares_bytes: !folds_case })
    }

    /// A server that has gone away needs no goodbye.
    pub async fn close(self) {
        let _ = self.client.disconnect().await;
    }
}

impl Deref for Connection {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.client
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.client
    }
}
