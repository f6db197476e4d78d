//! A sink's idle connections. All its writers share them, so a server that allows fewer than
//! `worker-count` slows it and does not stop it.

use std::sync::Mutex;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use spanfeed_core::Result;
use tokio::time::Instant;

use crate::connection::Connection;
use crate::server::Server;

/// The server, or a firewall, may have ended a connection that was idle for longer.
const TRUSTED_IDLE: Duration = Duration::from_millis(500);

pub(crate) struct Pool {
    pub server: Server,
    /// Each with the time of its last use, the latest at the end.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Pool {
    pub fn new(server: Server) -> Self {
        Self { server, idle: Mutex::default() }
    }

    pub async fn take(&self) -> Result<Connection> {
        let server = &self.server;
        let latest = self.idle().pop();
        if let Some((mut connection, used)) = latest {
            if used.elapsed() < TRUSTED_IDLE
                || server.within(server.connect_timeout, connection.ping()).await.is_ok()
            {
                return Ok(connection);
            }
            self.idle().retain(|(_, other)| *other > used);
        }
        let mut connection = server.connect().await?;
        server.refuse_other(&mut connection).await?;
        Ok(connection)
    }

    /// Only for a connection that has not failed, and whose session is as it was taken.
    pub fn give_back(&self, connection: Connection) {
        self.idle().push((connection, Instant::now()));
    }

    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<(Connection, Instant)>> {
        self.idle.lock().expect("no panic under this lock")
    }
}
