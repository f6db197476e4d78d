//! Runs each DDL once, although no server can commit one together with a note that it did.
//!
//! The table `tidb_cdc.spanfeed_ddl` has a row for each feed: the last DDL that it began, and a digest
//! of the tables concerned from just before. A table's lane has a row too, under the feed's id, a `/`
//! and the lane's. This is a stored format.
//!
//! A DDL that comes with definitions is safe to repeat, but for an exchange. Any other has run if the
//! digest has changed since.

use std::time::Duration;

use mysql_async::Row;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::definition::Occasion;
use spanfeed_schema::{Action, Ddl, sql};
use tokio::time::Instant;

use super::apply::apply;
use super::digest::{Definitions, digest_of};
use super::session::{KeylessDdl, Session};
use super::text;
use crate::connection::Connection;
use crate::errors::{UNREADABLE, back_off, unless};
use crate::keyless::Positions;
use crate::pool::Pool;
use crate::server::Server;
use crate::transaction::Writing;

const VERSION: u32 = 1;
/// A feed's row while it has lanes. A reader that knows none would take their rows for written.
const VERSION_WITH_LANES: u32 = 2;
const JOURNAL: &str = "tidb_cdc.spanfeed_ddl";
const CREATE: [&str; 2] = [
    "CREATE DATABASE IF NOT EXISTS tidb_cdc",
    "CREATE TABLE IF NOT EXISTS tidb_cdc.spanfeed_ddl (feed VARBINARY(255) PRIMARY KEY, version INT NOT NULL, \
     ts BIGINT UNSIGNED NOT NULL, place INT UNSIGNED NOT NULL, digest BIGINT UNSIGNED NULL)",
];
const READ: &str = "SELECT version, ts, place, digest FROM tidb_cdc.spanfeed_ddl WHERE feed = ?";
/// From a feed's id to just past those of its lanes.
const READ_ALL: &str =
    "SELECT feed, version, ts, place FROM tidb_cdc.spanfeed_ddl WHERE feed >= ? AND feed < ?";
const WRITE: &str =
    "REPLACE INTO tidb_cdc.spanfeed_ddl (feed, version, ts, place, digest) VALUES (?, ?, ?, ?, ?)";
/// A digest up to this says that the target refused the DDL, so that no later change of its tables
/// is the DDL's own. It is then [`Definitions::digest_of_other`].
const REFUSED_MAX: u64 = u32::MAX as u64;
const LOCK_SECONDS: u64 = 10;
const ROWS_TAKEN_OUT: &str = "until the feed finishes it, the table may lack the rows that it \
    converts, so load the table before you skip it";

/// A DDL's ts, and its place among those of that ts.
pub(crate) type DdlPlace = (Ts, u32);

/// It follows from a table's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(u64);

/// One row of the journal.
pub(crate) struct DdlJournal {
    /// The value of the column `feed`.
    key: String,
    /// A lane's row is there from before its first DDL until after its last.
    is_lane: bool,
    /// What it is written with.
    version: u32,
}

struct LastDdl {
    at: DdlPlace,
    /// `None` once it is known to have run.
    digest: Option<u64>,
}

impl LaneId {
    pub fn of(db: &str, table: &str) -> Self {
        Self(digest_of(sql::qualified(db, table).as_bytes()))
    }
}

impl DdlJournal {
    pub fn new(feed: &str) -> Self {
        Self { key: feed.into(), is_lane: false, version: VERSION }
    }

    /// `server` had all of the feed's rows up to this ts when the row was written.
    pub async fn ts(&self, server: &Server, connection: &mut Connection) -> Result<Option<Ts>> {
        Ok(read(server, connection, &self.key).await?.map(|last| last.at.0))
    }

    pub fn of_lane(&self, id: LaneId) -> Self {
        Self { key: format!("{}/{:016x}", self.key, id.0), is_lane: true, version: VERSION }
    }

    pub fn with_lanes(&self, has_lanes: bool) -> Self {
        let version = if has_lanes { VERSION_WITH_LANES } else { VERSION };
        Self { version, ..Self::new(&self.key) }
    }

    /// Where the feed's row stands, and that of each of its lanes, at one moment.
    pub async fn read_all(
        &self,
        server: &Server,
    ) -> Result<(Option<DdlPlace>, Vec<(LaneId, DdlPlace)>)> {
        let mut connection = server.connect().await?;
        let rows = connection.exec::<Row, _, _>(READ_ALL, (&self.key, format!("{}0", self.key)));
        let rows = server.within(server.call_timeout, async { unless(&UNREADABLE, rows.await) });
        let rows = rows.await?.unwrap_or_default();
        connection.close().await;

        let mut own = None;
        let mut lanes = Vec::new();
        for row in rows {
            let (key, version, ts, place): (Vec<u8>, u32, u64, u32) =
                mysql_async::from_row_opt(row).map_err(|_| damaged(server, &self.key))?;
            let key = String::from_utf8_lossy(&key);
            let lane = key.strip_prefix(&format!("{}/", self.key));
            match lane.and_then(|id| u64::from_str_radix(id, 16).ok()) {
                Some(id) => lanes.push((LaneId(id), (Ts(ts), place))),
                None if key == self.key => own = Some((Ts(ts), place)),
                None => continue,
            }
            if !matches!(version, VERSION | VERSION_WITH_LANES) {
                return Err(damaged(server, &key));
            }
        }
        Ok((own, lanes))
    }

    /// Notes that the target has all up to `at`, unless the row says more.
    pub async fn raise(&self, pool: &Pool, at: DdlPlace) -> Result<()> {
        let key = sql::string(&self.key);
        let version = self.version;
        let (ts, place) = at;
        // Users have been told to grant no UPDATE.
        let raise = [
            "BEGIN /*T! PESSIMISTIC */".into(),
            format!("DELETE FROM {JOURNAL} WHERE feed = {key} AND {}", is_before(at)),
            format!("INSERT IGNORE INTO {JOURNAL} VALUES ({key}, {version}, {ts}, {place}, NULL)"),
            "COMMIT".into(),
        ];
        edit(pool, &raise).await
    }

    /// Gives a lane its row, unless another writer has taken the feed past `floor` meanwhile.
    pub async fn open_lane(&self, pool: &Pool, id: LaneId, floor: DdlPlace) -> Result<()> {
        let key = sql::string(&self.key);
        let lane = sql::string(&self.of_lane(id).key);
        let (ts, place) = floor;
        let insert = format!(
            "INSERT IGNORE INTO {JOURNAL} SELECT {lane}, {VERSION}, {ts}, {place}, NULL FROM DUAL \
             WHERE NOT EXISTS (SELECT 1 FROM {JOURNAL} WHERE feed = {key} AND {})",
            is_after(floor)
        );
        edit(pool, &[insert]).await
    }

    /// The lane's table has caught up, and had its last DDL at `last`.
    pub async fn close_lane(&self, pool: &Pool, id: LaneId, last: DdlPlace) -> Result<()> {
        self.raise(pool, last).await?;
        let lane = sql::string(&self.of_lane(id).key);
        let delete =
            format!("DELETE FROM {JOURNAL} WHERE feed = {lane} AND NOT {}", is_after(last));
        edit(pool, &[delete]).await
    }

    /// It may take hours, so it has no time limit.
    pub async fn run(&self, writing: &Writing, ddl: &Ddl, at: DdlPlace) -> Result<()> {
        let began = Instant::now();
        let mut failures = 0;
        while let Err(error) = self.try_once(&writing.pool, ddl, at).await {
            let error = error.context(format_args!(
                "the DDL {:.300} at ts {}",
                format!("{:?}", ddl.query),
                at.0
            ));
            back_off(error, &mut failures).await.map_err(|error| {
                if ddl.begins_copy() {
                    return error;
                }
                Error::invalid(format!(
                    "{error}. To go on without this DDL, pass --skip-ddl {}",
                    at.0
                ))
            })?;
        }
        writing.context.metrics.sent().add(1, ddl.query.len(), began.elapsed());
        Ok(())
    }

    async fn try_once(&self, pool: &Pool, ddl: &Ddl, at: DdlPlace) -> Result<()> {
        let server = &pool.server;
        let feed = &self.key;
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
        let is_due = match &last {
            Some(last) => last.at < at || (last.at == at && last.digest.is_some()),
            None => !self.is_lane,
        };
        if is_due {
            self.run_locked(server, &mut connection, ddl, at, last).await?;
        }
        let release = connection.query_drop(format!("SELECT RELEASE_LOCK({lock})"));
        server.within(server.call_timeout, release).await?;
        connection.close().await;
        Ok(())
    }

    async fn run_locked(
        &self,
        server: &Server,
        connection: &mut Connection,
        ddl: &Ddl,
        at: DdlPlace,
        last: Option<LastDdl>,
    ) -> Result<()> {
        let failure = |error| server.failure(&error);
        let begun = last.as_ref().filter(|last| last.at == at).and_then(|last| last.digest);
        if ddl.change.as_ref().is_some_and(|change| change.occasion == Occasion::JobEnd) {
            return match begun {
                None => Ok(()),
                Some(_) => Err(Error::invalid(
                    "an earlier release began it here and did not finish; make sure by hand that the \
                     target shows it, and skip it",
                )),
            };
        }
        if last.is_none() {
            for statement in CREATE {
                connection.query_drop(statement).await.map_err(failure)?;
            }
        }
        let entry = |digest: Option<u64>| (&self.key, self.version, at.0.0, at.1, digest);
        let found = Definitions::read(connection, ddl).await.map_err(failure)?;
        let is_repeatable = ddl.change.as_ref().is_some_and(|change| change.exchange.is_none());
        let refusal = begun.filter(|digest| *digest <= REFUSED_MAX);
        if ddl.action == Action::EXCHANGE_PARTITION
            && refusal.is_some_and(|it| it != found.digest_of_other())
        {
            return Err(Error::invalid(
                "the rows of its plain table have changed since the target refused it; make sure by hand \
                 that the target shows it, and skip it",
            ));
        }
        let has_changed =
            refusal.is_none() && begun.is_some_and(|digest| !found.have_digest(digest));
        if is_repeatable || !(has_changed || found.show_renamed(ddl)) {
            let mut session = Session::open(server, connection, begun.is_some()).await?;
            session.journal_entry = Some((WRITE, entry(Some(found.digest())).into()));
            if converts_keyless_rows(ddl) {
                let positions = Positions::of_feed(&self.key);
                let table_id = -1 - i64::from(at.1);
                session.keyless = Some(KeylessDdl { positions, table_id, ts: at.0 });
            }
            let outcome = match &ddl.change {
                Some(change) => apply(&mut session, ddl, change).await,
                None => text::run(&mut session, ddl, at.0).await,
            };
            let outcome = match session.keyless {
                Some(_) => outcome.map_err(|error| error.context(ROWS_TAKEN_OUT)),
                None => outcome,
            };
            let was_refused = session.was_refused;
            if was_refused && !is_repeatable {
                connection.query_drop("ROLLBACK").await.map_err(failure)?;
                connection
                    .exec_drop(WRITE, entry(Some(found.digest_of_other())))
                    .await
                    .map_err(failure)?;
            }
            outcome?;
        }
        connection.exec_drop(WRITE, entry(None)).await.map_err(failure)
    }
}

/// A condition on a row of the journal.
fn is_before((ts, place): DdlPlace) -> String {
    format!("(ts < {ts} OR (ts = {ts} AND place < {place}))")
}

fn is_after((ts, place): DdlPlace) -> String {
    format!("(ts > {ts} OR (ts = {ts} AND place > {place}))")
}

/// Whether rows come with the DDL, and their table lacks a key before or after it.
fn converts_keyless_rows(ddl: &Ddl) -> bool {
    let converted_rows = ddl.change.as_ref().and_then(|change| change.converted_rows.as_ref());
    let lacks_key_after = ddl.result.as_ref().is_some_and(|table| !table.has_key());
    converted_rows.is_some_and(|rows| !rows.before.has_key() || lacks_key_after)
}

async fn read(server: &Server, connection: &mut Connection, feed: &str) -> Result<Option<LastDdl>> {
    let row = server.within(server.call_timeout, async {
        unless(&UNREADABLE, connection.exec_first::<Row, _, _>(READ, (feed,)).await)
    });
    match row.await?.flatten().map(mysql_async::from_row_opt) {
        None => Ok(None),
        Some(Ok((VERSION | VERSION_WITH_LANES, ts, place, digest))) => {
            Ok(Some(LastDdl { at: (Ts(ts), place), digest }))
        }
        Some(_) => Err(damaged(server, feed)),
    }
}

/// Runs statements on the journal, which it creates if need be. They must be safe to repeat.
async fn edit(pool: &Pool, statements: &[String]) -> Result<()> {
    let server = &pool.server;
    let mut failures = 0;
    loop {
        let attempt = async {
            let mut connection = pool.take().await?;
            let run = async {
                for statement in statements {
                    if unless(&UNREADABLE, connection.query_drop(statement).await)?.is_none() {
                        for statement in CREATE.into_iter().chain([statement.as_str()]) {
                            connection.query_drop(statement).await?;
                        }
                    }
                }
                Ok(())
            };
            server.within(server.call_timeout, run).await?;
            pool.give_back(connection);
            Ok::<_, Error>(())
        };
        let Err(error) = attempt.await else { return Ok(()) };
        back_off(error.context(JOURNAL), &mut failures).await?;
    }
}

fn damaged(server: &Server, feed: &str) -> Error {
    Error::invalid(format!(
        "the row of feed {feed} in {JOURNAL} at {} is damaged, or needs a newer spanfeed",
        server.address
    ))
}
