//! Keeps each table's [`Position`] in the target, and commits it with the table's rows.
//!
//! `tidb_cdc.spanfeed_position` has the ts of each feed and physical table, and
//! `tidb_cdc.spanfeed_position_block` the bits of that ts. This is a stored format.
//!
//! A transaction locks the position before it reads it. So it waits for a commit whose answer was
//! lost, and for an earlier writer that still runs, and then sees what they have written.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Row};
use spanfeed_core::{Error, ErrorKind, Result, Ts};
use spanfeed_schema::sql;
use spanfeed_sink::Context;

use super::position::{Position, block_of};
use crate::errors::{UNREADABLE, unless};
use crate::server::Server;
use crate::window::{RowOrigin, Write};

const VERSION: u32 = 1;
const POSITIONS: &str = "tidb_cdc.spanfeed_position";
const BLOCKS: &str = "tidb_cdc.spanfeed_position_block";
const CREATE: [&str; 3] = [
    "CREATE DATABASE IF NOT EXISTS tidb_cdc",
    "CREATE TABLE IF NOT EXISTS tidb_cdc.spanfeed_position (feed VARBINARY(255) NOT NULL, \
     table_id BIGINT NOT NULL, version INT NOT NULL, ts BIGINT UNSIGNED NOT NULL, \
     name VARBINARY(1024) NULL, PRIMARY KEY (table_id, feed)) ENGINE = InnoDB",
    "CREATE TABLE IF NOT EXISTS tidb_cdc.spanfeed_position_block (feed VARBINARY(255) NOT NULL, \
     table_id BIGINT NOT NULL, block BIGINT NOT NULL, ts BIGINT UNSIGNED NOT NULL, \
     bits VARBINARY(256) NOT NULL, PRIMARY KEY (table_id, feed, block)) ENGINE = InnoDB",
];
/// Their statement is then no longer than one of rows.
const BLOCKS_PER_STATEMENT: usize = 500;

#[derive(Clone)]
pub(crate) struct Positions {
    feed: String,
    /// Another feed may have applied the same changes to the rows that are there.
    minds_other_feeds: bool,
    /// That of the feed's first copy, which empties no table.
    copy_ts: Ts,
}

/// One table's position, within a transaction.
struct StoredPosition<'a> {
    server: &'a Server,
    connection: &'a mut Conn,
    /// The feed and the table's id, as values and as a condition.
    key: String,
    condition: String,
}

impl Positions {
    pub fn of_sink(context: &Context) -> Self {
        let feed = context.feed_id.clone();
        Self { feed, minds_other_feeds: !context.began_empty, copy_ts: context.copy_ts }
    }

    /// For all but a sink's own rows, such as those that come with a DDL.
    pub fn of_feed(feed: &str) -> Self {
        Self { feed: feed.into(), minds_other_feeds: false, copy_ts: Ts::ZERO }
    }

    /// Not within a transaction, which this would commit.
    pub async fn create_tables(server: &Server, connection: &mut Conn) -> Result<()> {
        let probe = connection.query_drop(format!("SELECT 1 FROM {POSITIONS}, {BLOCKS} LIMIT 0"));
        match server.within(server.call_timeout, probe).await {
            Err(error) if error.kind() != ErrorKind::Unavailable => {}
            found => return found,
        }
        for statement in CREATE {
            let created = server.within(server.call_timeout, connection.query_drop(statement));
            created.await.map_err(|error| match error.kind() {
                ErrorKind::Unavailable => error,
                _ => Error::invalid(format!(
                    "{error}. A table without a key, and transaction-atomicity, need a position in \
                     {POSITIONS}; GRANT CREATE, SELECT, INSERT, DELETE ON tidb_cdc.*, and start again"
                )),
            })?;
        }
        Ok(())
    }

    /// Takes out those of `writes` that the target has, and moves the positions past the others.
    /// The open transaction must then make these.
    pub async fn admit(
        &self,
        server: &Server,
        connection: &mut Conn,
        writes: &mut Vec<Write<'_>>,
    ) -> Result<()> {
        let mut first_writes = BTreeMap::new();
        for write in writes.iter() {
            if let Some(origin) = write.origin {
                first_writes.entry(origin.table_id).or_insert((origin, write.mapping));
            }
        }
        for (table_id, (first, mapping)) in first_writes {
            let origin = |write: &Write<'_>| write.origin.filter(|it| it.table_id == table_id);
            let mut stored = self.of_table(server, connection, table_id);
            let ts = match stored.lock().await? {
                Some(ts) => ts,
                None => {
                    self.refuse_second_delivery(&mut stored, first, &mapping.name).await?;
                    stored.create().await?
                }
            };
            if first.ts == self.copy_ts && ts < first.ts {
                self.refuse_kept_rows(&mut stored, first, &mapping.name).await?;
            }
            let at_ts = writes.iter().filter_map(origin).filter(|it| it.ts == ts);
            let blocks = BTreeSet::from_iter(at_ts.map(block_of));
            let mut position = stored.read(ts, blocks).await?;

            let mut has_moved = false;
            writes.retain(|write| {
                let Some(origin) = origin(write) else { return true };
                let is_new = position.admit(origin, write.is_delete);
                has_moved |= is_new;
                is_new
            });
            if position.ts > ts {
                stored.move_to(position.ts, &mapping.name).await?;
            }
            if has_moved {
                stored.write_blocks(&position).await?;
            }
        }
        Ok(())
    }

    /// The target has all of the table's changes before it.
    pub async fn ts(&self, server: &Server, connection: &mut Conn, table_id: i64) -> Result<Ts> {
        Ok(self.of_table(server, connection, table_id).lock().await?.unwrap_or_default())
    }

    /// For whole transactions: the target has every change up to this ts.
    pub async fn lock_ts(&self, server: &Server, connection: &mut Conn, id: i64) -> Result<Ts> {
        let mut stored = self.of_table(server, connection, id);
        match stored.lock().await? {
            Some(ts) => Ok(ts),
            None => stored.create().await,
        }
    }

    /// Moves a position that [`Positions::lock_ts`] has locked.
    pub async fn store_ts(
        &self,
        server: &Server,
        connection: &mut Conn,
        id: i64,
        ts: Ts,
    ) -> Result<()> {
        let mut stored = self.of_table(server, connection, id);
        let values = format!("({}, {VERSION}, {ts}, NULL)", stored.key);
        stored.run(&format!("REPLACE INTO {POSITIONS} VALUES {values}")).await
    }

    /// Those of the feed's positions that lie under `ids`. It locks none.
    pub async fn list(
        &self,
        server: &Server,
        connection: &mut Conn,
        ids: RangeInclusive<i64>,
    ) -> Result<Vec<(i64, Ts)>> {
        let query = format!(
            "SELECT table_id, ts FROM {POSITIONS} WHERE table_id BETWEEN {} AND {} AND feed = {}",
            ids.start(),
            ids.end(),
            bytes(&self.feed)
        );
        let rows = async { unless(&UNREADABLE, connection.query::<Row, _>(query).await) };
        let rows = server.within(server.call_timeout, rows).await?.unwrap_or_default();
        let rows = rows.into_iter().filter_map(|row| <(i64, u64)>::from_row_opt(row).ok());
        Ok(rows.map(|(id, ts)| (id, Ts(ts))).collect())
    }

    pub async fn delete(&self, server: &Server, connection: &mut Conn, id: i64) -> Result<()> {
        let mut stored = self.of_table(server, connection, id);
        stored.run(&format!("DELETE FROM {POSITIONS} WHERE {}", stored.condition)).await
    }

    /// What an operator does about a table whose change at `origin` cannot be applied.
    pub fn advice(&self, origin: RowOrigin) -> String {
        let RowOrigin { table_id, ts, .. } = origin;
        if table_id < 0 {
            return "skip the DDL, and resync the table or load it as it was at this ts".into();
        }
        let feed = sql::string(&self.feed);
        let next_ts = ts.0.saturating_add(1);
        format!(
            "resync the table. Or load it into the target as it was at ts {ts}, or of a partitioned one \
             only the partition whose TIDB_PARTITION_ID is {table_id}. Then run `REPLACE INTO {POSITIONS} VALUES \
             ({feed}, {table_id}, {VERSION}, {next_ts}, NULL)` there, and start again"
        )
    }

    /// A feed that is made again from an older ts, or a new consumer group, begins with changes that
    /// its predecessor has applied. Only the operator knows whether the table has been loaded since.
    async fn refuse_second_delivery(
        &self,
        stored: &mut StoredPosition<'_>,
        first: RowOrigin,
        table: &str,
    ) -> Result<()> {
        if !self.minds_other_feeds {
            return Ok(());
        }
        let RowOrigin { table_id, ts, .. } = first;
        let query = format!(
            "SELECT feed FROM {POSITIONS} WHERE table_id = {table_id} AND name = {} AND ts >= {ts} \
             AND feed <> {} ORDER BY ts DESC LIMIT 1",
            bytes(table),
            bytes(&self.feed)
        );
        let Some(other) = stored.rows::<String>(&query).await?.pop() else { return Ok(()) };
        if !stored.has_row(table).await? {
            return Ok(());
        }
        let other = sql::string(&other);
        Err(Error::invalid(format!(
            "table {table} has no key, and feed {other} has applied its change at ts {ts} here \
             already, so rows would be doubled. Go on with that feed, or {}. If the table has been \
             loaded again as of this feed's start, only run `DELETE FROM {POSITIONS} WHERE feed = \
             {other} AND table_id = {table_id}`",
            self.advice(first)
        )))
    }

    /// A copy replaces no row, so the table may hold only those of its other partitions.
    async fn refuse_kept_rows(
        &self,
        stored: &mut StoredPosition<'_>,
        first: RowOrigin,
        table: &str,
    ) -> Result<()> {
        // Rows are committed with their position, so they are looked for first.
        if !stored.has_row(table).await? {
            return Ok(());
        }
        let feed = bytes(&self.feed);
        let name = bytes(table);
        let begun =
            format!("{POSITIONS} WHERE feed = {feed} AND name = {name} AND ts >= {}", first.ts);
        if stored.has_row(&begun).await? {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "table {table} has no key, so a copy would add its rows to those that the target has, \
             and replace none; empty it there, and start again"
        )))
    }

    fn of_table<'a>(
        &self,
        server: &'a Server,
        connection: &'a mut Conn,
        table_id: i64,
    ) -> StoredPosition<'a> {
        let feed = bytes(&self.feed);
        StoredPosition {
            server,
            connection,
            key: format!("{feed}, {table_id}"),
            condition: format!("feed = {feed} AND table_id = {table_id}"),
        }
    }
}

impl StoredPosition<'_> {
    /// Returns its ts. A position that is not there yet cannot be locked.
    async fn lock(&mut self) -> Result<Option<Ts>> {
        let query =
            format!("SELECT version, ts FROM {POSITIONS} WHERE {} FOR UPDATE", self.condition);
        match self.rows::<(u32, u64)>(&query).await?[..] {
            [] => Ok(None),
            [(VERSION, ts)] => Ok(Some(Ts(ts))),
            _ => Err(self.damaged()),
        }
    }

    /// Locks it too. Another writer may have been quicker.
    async fn create(&mut self) -> Result<Ts> {
        let values = format!("({}, {VERSION}, 0, NULL)", self.key);
        self.run(&format!("INSERT IGNORE INTO {POSITIONS} VALUES {values}")).await?;
        self.lock().await?.ok_or_else(|| self.damaged())
    }

    async fn read(&mut self, ts: Ts, blocks: BTreeSet<i64>) -> Result<Position> {
        let mut position = Position { ts, ..Position::default() };
        let blocks = Vec::from_iter(blocks.iter().map(i64::to_string));
        for blocks in blocks.chunks(BLOCKS_PER_STATEMENT) {
            // In TiDB, only a locking read sees what was committed while this waited for the position.
            let query = format!(
                "SELECT block, bits FROM {BLOCKS} WHERE {} AND block IN ({}) AND ts = {ts} FOR UPDATE",
                self.condition,
                blocks.join(",")
            );
            position.blocks.extend(self.rows::<(i64, Vec<u8>)>(&query).await?);
        }
        Ok(position)
    }

    async fn move_to(&mut self, ts: Ts, table: &str) -> Result<()> {
        let values = format!("({}, {VERSION}, {ts}, {})", self.key, bytes(table));
        self.run(&format!("REPLACE INTO {POSITIONS} VALUES {values}")).await?;
        self.run(&format!("DELETE FROM {BLOCKS} WHERE {}", self.condition)).await
    }

    async fn write_blocks(&mut self, position: &Position) -> Result<()> {
        let row = |(block, bits): (&i64, &Vec<u8>)| {
            format!("({}, {block}, {}, x'{}')", self.key, position.ts, hex::encode(bits))
        };
        let rows = Vec::from_iter(position.blocks.iter().map(row));
        for rows in rows.chunks(BLOCKS_PER_STATEMENT) {
            self.run(&format!("REPLACE INTO {BLOCKS} VALUES {}", rows.join(","))).await?;
        }
        Ok(())
    }

    /// `from` is a table, and perhaps a condition.
    async fn has_row(&mut self, from: &str) -> Result<bool> {
        Ok(!self.rows::<u8>(&format!("SELECT 1 FROM {from} LIMIT 1")).await?.is_empty())
    }

    async fn run(&mut self, statement: &str) -> Result<()> {
        self.server.within(self.server.call_timeout, self.connection.query_drop(statement)).await
    }

    async fn rows<T: FromRow>(&mut self, query: &str) -> Result<Vec<T>> {
        let rows = self.connection.query::<Row, _>(query);
        let rows = self.server.within(self.server.call_timeout, rows).await?;
        rows.into_iter().map(|row| T::from_row_opt(row).map_err(|_| self.damaged())).collect()
    }

    fn damaged(&self) -> Error {
        Error::invalid(format!(
            "the position in {POSITIONS} at {} where {} is damaged, or needs a newer spanfeed",
            self.server.address, self.condition
        ))
    }
}

fn bytes(text: &str) -> String {
    format!("x'{}'", hex::encode(text))
}
