//! Runs each DDL once, although no server can commit one together with a note that it did.
//!
//! The table `tidb_cdc.spanfeed_ddl` has a row for each feed: the last DDL that it began, and a digest
//! of the tables concerned from just before. If the digest has changed since, the DDL ran. This is a
//! stored format.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_table::{Action, Ddl, sql};

use crate::Server;
use crate::definitions::{Definitions, digest_of};
use crate::pool::Pool;
use crate::server::{LAX, back_off, unless};

const VERSION: u32 = 1;
const CREATE: [&str; 2] = [
    "CREATE DATABASE IF NOT EXISTS tidb_cdc",
    "CREATE TABLE IF NOT EXISTS tidb_cdc.spanfeed_ddl (feed VARBINARY(255) PRIMARY KEY, version INT NOT NULL, \
     ts BIGINT UNSIGNED NOT NULL, place INT UNSIGNED NOT NULL, digest BIGINT UNSIGNED NULL)",
];
const READ: &str = "SELECT version, ts, place, digest FROM tidb_cdc.spanfeed_ddl WHERE feed = ?";
const WRITE: &str =
    "REPLACE INTO tidb_cdc.spanfeed_ddl (feed, version, ts, place, digest) VALUES (?, ?, ?, ?, ?)";
/// A user who may not read the ledger has never written it.
const UNREADABLE: [u16; 4] = [1044, 1049, 1142, 1146];
/// What it would create is there, or what it would drop is not: somebody has run it by hand.
const DONE_ALREADY: [u16; 12] =
    [1007, 1008, 1050, 1051, 1060, 1061, 1068, 1091, 1507, 1517, 1826, 4092];
const LOCK_SECONDS: u64 = 10;

pub(crate) struct Ledger {
    feed: String,
}

struct Entry {
    /// The DDL's ts, and its place among those of that ts.
    at: (Ts, u32),
    /// `None` once it is known to have run.
    digest: Option<u64>,
}

impl Server {
    /// The ts of the last DDL that `feed` began here. The server had all rows up to it by then.
    pub async fn last_ddl(&self, feed: &str) -> Result<Option<Ts>> {
        let mut connection = self.connect().await?;
        let entry = read(self, &mut connection, feed).await?;
        let _ = connection.disconnect().await;
        Ok(entry.map(|entry| entry.at.0))
    }
}

impl Ledger {
    pub fn new(feed: String) -> Self {
        Self { feed }
    }

    /// It may take hours, so it has no time limit.
    pub async fn run(&self, pool: &Pool, ddl: &Ddl, at: (Ts, u32)) -> Result<()> {
        let mut failures = 0;
        while let Err(error) = self.try_once(pool, ddl, at).await {
            let error = error.context(format_args!(
                "the DDL {:.300} at ts {}",
                format!("{:?}", ddl.query),
                at.0
            ));
            back_off(error, &mut failures).await.map_err(|error| {
                Error::invalid(format!("{error}; make the same change by hand, or leave it out with filter.event-filters"))
            })?;
        }
        Ok(())
    }

    async fn try_once(&self, pool: &Pool, ddl: &Ddl, at: (Ts, u32)) -> Result<()> {
        let (server, feed) = (&pool.server, &self.feed);
        // It is not given back. A view is shown differently once its database is the current one,
        // and digests can be compared only if every session starts alike.
        let mut connection = pool.take().await?;
        // A predecessor's DDL goes on after its death, and its session holds this until then.
        let lock = format!("'spanfeed-{:016x}'", digest_of(feed.as_bytes()));
        let taken = connection
            .query_first::<Option<u8>, _>(format!("SELECT GET_LOCK({lock}, {LOCK_SECONDS})"));
        let limit = Duration::from_secs(LOCK_SECONDS) + server.call_timeout;
        if server.within(limit, taken).await?.flatten() != Some(1) {
            return Err(Error::unavailable("an earlier DDL of this feed is still running"));
        }
        let last = read(server, &mut connection, feed).await?;
        let run = async {
            if last
                .as_ref()
                .is_none_or(|last| last.at < at || (last.at == at && last.digest.is_some()))
            {
                for statement in CREATE.iter().filter(|_| last.is_none()) {
                    connection.query_drop(*statement).await?;
                }
                let found = Definitions::read(&mut connection, ddl).await?;
                let before = last.filter(|last| last.at == at).and_then(|last| last.digest);
                let has_run = before.is_some_and(|digest| !found.have_digest(digest));
                let entry = |digest: Option<u64>| (feed, VERSION, at.0.0, at.1, digest);
                if !has_run && !found.show_renamed(ddl) {
                    connection.exec_drop(WRITE, entry(Some(found.digest()))).await?;
                    execute(&mut connection, ddl, &server.zone.offset_at(at.0)).await?;
                }
                connection.exec_drop(WRITE, entry(None)).await?;
            }
            connection.query_drop(format!("SELECT RELEASE_LOCK({lock})")).await
        };
        run.await.map_err(|error| server.failure(&error))?;
        let _ = connection.disconnect().await;
        Ok(())
    }
}

async fn read(server: &Server, connection: &mut Conn, feed: &str) -> Result<Option<Entry>> {
    let row = server.within(server.call_timeout, async {
        unless(&UNREADABLE, connection.exec_first::<Row, _, _>(READ, (feed,)).await)
    });
    match row.await?.flatten().map(mysql_async::from_row_opt) {
        None => Ok(None),
        Some(Ok((VERSION, ts, place, digest))) => Ok(Some(Entry { at: (Ts(ts), place), digest })),
        Some(_) => Err(Error::invalid(format!(
            "the row of feed {feed} in tidb_cdc.spanfeed_ddl at {} is damaged, or needs a newer spanfeed",
            server.address
        ))),
    }
}

async fn execute(connection: &mut Conn, ddl: &Ddl, offset: &str) -> mysql_async::Result<()> {
    // The source has accepted it, perhaps in a lax mode.
    connection.query_drop(format!("{LAX}, time_zone = '{offset}'")).await?;
    if ![Action::CREATE_DATABASE, Action::DROP_DATABASE].contains(&ddl.action) {
        connection.query_drop(format!("USE {}", sql::name(&ddl.db))).await?;
    }
    let harmless = if ddl.action == Action::RENAME_TABLE { &[][..] } else { &DONE_ALREADY };
    if unless(harmless, connection.query_drop(&ddl.query).await)?.is_none() {
        tracing::warn!(
            "the target already shows the effect of {:.300}",
            format!("{:?}", ddl.query)
        );
    }
    Ok(())
}
