//! One connection to a server that speaks MySQL's protocol.

use std::fmt;
use std::net::SocketAddr;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, OptsBuilder, Value};

use crate::{DEADLINE, eventually};

/// A server on loopback whose `root` has no password.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub addr: SocketAddr,
}

pub struct Session {
    connection: Conn,
}

/// Each value as the text protocol gives it, or `None` for NULL.
pub type Row = Vec<Option<Vec<u8>>>;

/// The server's error for a statement. The session goes on.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl Endpoint {
    pub fn uri(&self) -> String {
        format!("mysql://root@{}/", self.addr)
    }

    /// A session in UTC.
    pub async fn session(&self) -> Session {
        eventually(&format!("a session on {}", self.addr), || self.connect()).await
    }

    pub(super) async fn connect(&self) -> Result<Session, Error> {
        let options = OptsBuilder::default()
            .ip_or_hostname(self.addr.ip().to_string())
            .tcp_port(self.addr.port())
            .user(Some("root"))
            .prefer_socket(false)
            .init(vec!["SET NAMES utf8mb4, time_zone = '+00:00'"]);
        Ok(Session { connection: Conn::new(options).await? })
    }
}

impl Session {
    /// # Panics
    /// If the connection is lost, or no answer comes by the deadline.
    pub async fn try_query(&mut self, sql: &str) -> Result<Vec<Row>, Refusal> {
        let answer = self.connection.query::<mysql_async::Row, _>(sql);
        match tokio::time::timeout(DEADLINE, answer).await {
            Ok(Ok(rows)) => Ok(rows.into_iter().map(cells).collect()),
            Ok(Err(Error::Server(error))) => {
                Err(Refusal { code: error.code, message: error.message })
            }
            Ok(Err(error)) => panic!("{sql:.300}: {error}"),
            Err(_) => panic!("{sql:.300}: no answer within {DEADLINE:?}"),
        }
    }

    /// Runs a statement that must succeed. NULL comes back as empty text.
    pub async fn query(&mut self, sql: &str) -> Vec<Vec<String>> {
        match self.try_text(sql).await {
            Ok(rows) => rows,
            Err(refusal) => panic!("{sql:.300}: {refusal}"),
        }
    }

    /// NULL comes back as empty text.
    pub async fn try_text(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Refusal> {
        let text =
            |cell: Option<Vec<u8>>| String::from_utf8_lossy(&cell.unwrap_or_default()).into_owned();
        let rows = self.try_query(sql).await?;
        Ok(rows.into_iter().map(|row| row.into_iter().map(text).collect()).collect())
    }

    /// A ts above every commit so far. The server must be a TiDB.
    pub async fn now(&mut self) -> u64 {
        self.query("BEGIN").await;
        let ts = self.query("SELECT @@tidb_current_ts").await[0][0].parse().unwrap();
        self.query("COMMIT").await;
        ts
    }

    /// Of the latest statement.
    pub fn affected_rows(&self) -> u64 {
        self.connection.affected_rows()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}: {}", self.code, self.message)
    }
}

/// An identifier in backquotes.
pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn cells(row: mysql_async::Row) -> Row {
    let cell = |value| match value {
        Value::NULL => None,
        Value::Bytes(bytes) => Some(bytes),
        other => unreachable!("the text protocol gave {other:?}"),
    };
    row.unwrap().into_iter().map(cell).collect()
}
