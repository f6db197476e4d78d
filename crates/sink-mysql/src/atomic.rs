//! Writes the source's transactions whole: all of each, or its rows of each table.
//!
//! A transaction in the target ends only where one of the source does, and commits its position with
//! its rows. So a restart leaves out what the target has, and readers never see it go back.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures::future::try_join_all;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, ErrorKind, Result, Ts};

use crate::connection::Connection;
use crate::consistency::Atomicity;
use crate::ddl::digest_of;
use crate::errors::back_off;
use crate::keyless::Positions;
use crate::mapping::TableMapping;
use crate::server::Server;
use crate::statements::arrange;
use crate::transaction::{Writing, begin, write};
use crate::window::Window;

/// Each may keep a connection to itself for as long as one of the source's transactions takes.
const GROUPS_MAX: usize = 8;
/// These are a stored format. No physical table and no DDL has an id so low.
const FEED_POSITION_ID: i64 = i64::MIN;
const POSITION_IDS: RangeInclusive<i64> = FEED_POSITION_ID..=i64::MIN / 2;

pub(crate) struct AtomicWriter {
    atomicity: Atomicity,
    /// A table's rows always go to the same one.
    groups: Vec<Group>,
}

#[derive(Default)]
struct Group {
    window: Window,
    open: Option<OpenTransaction>,
}

struct OpenTransaction {
    connection: Connection,
    /// By [`position_id`].
    positions: BTreeMap<i64, LockedPosition>,
    has_grown: bool,
}

struct LockedPosition {
    /// The target has every change up to here.
    stored_ts: Ts,
    /// And will have up to here, once the transaction commits.
    written_ts: Ts,
}

impl AtomicWriter {
    pub fn new(atomicity: Atomicity, workers: usize) -> Self {
        let count = if atomicity == Atomicity::Feed { 1 } else { workers.min(GROUPS_MAX) };
        Self { atomicity, groups: (0..count).map(|_| Group::default()).collect() }
    }

    /// Whether rows have been written that are not committed.
    pub fn is_open(&self) -> bool {
        self.groups.iter().any(|group| group.open.is_some())
    }

    /// `commits` must be false unless the window ends with the last row of its ts.
    pub async fn write(&mut self, writing: &Writing, window: Window, commits: bool) -> Result<()> {
        let atomicity = self.atomicity;
        let count = self.groups.len() as i64;
        for (mapping, row) in window.rows {
            let group = position_id(atomicity, &mapping).rem_euclid(count) as usize;
            self.groups[group].window.push(mapping, row);
        }
        let writes = self.groups.iter_mut().map(|group| group.write(writing, atomicity, commits));
        try_join_all(Vec::from_iter(writes)).await.map(drop)
    }
}

impl Group {
    async fn write(
        &mut self,
        writing: &Writing,
        atomicity: Atomicity,
        commits: bool,
    ) -> Result<()> {
        let has_earlier_rows = self.open.is_some();
        if self.window.rows.is_empty() && !has_earlier_rows {
            return Ok(());
        }
        let mut failures = 0;
        while let Err(error) = self.try_write(writing, atomicity, commits).await {
            writing.context.metrics.sent().count_error();
            if has_earlier_rows && error.kind() == ErrorKind::Unavailable {
                // Only the source still has those rows.
                return Err(Error::restart(format!(
                    "{error}, in the middle of a large transaction"
                )));
            }
            if has_earlier_rows {
                return Err(error);
            }
            back_off(error, &mut failures).await?;
        }
        self.window = Window::default();
        Ok(())
    }

    /// After a failure no transaction is open.
    async fn try_write(
        &mut self,
        writing: &Writing,
        atomicity: Atomicity,
        commits: bool,
    ) -> Result<()> {
        let Writing { pool, positions, .. } = writing;
        let server = &pool.server;
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                let mut connection = pool.take().await?;
                begin(server, &mut connection, true).await?;
                OpenTransaction { connection, positions: BTreeMap::new(), has_grown: false }
            }
        };

        for (mapping, row) in &self.window.rows {
            let id = position_id(atomicity, mapping);
            if !open.positions.contains_key(&id) {
                let stored_ts = positions.lock_ts(server, &mut open.connection, id).await?;
                open.positions.insert(id, LockedPosition { stored_ts, written_ts: stored_ts });
            }
            open.positions.entry(id).and_modify(|it| it.written_ts = it.written_ts.max(row.ts()));
        }
        self.window.rows.retain(|(mapping, row)| {
            row.ts() > open.positions[&position_id(atomicity, mapping)].stored_ts
        });
        for batch in self.window.partition(1)? {
            let mut writes = arrange(batch);
            open.has_grown |= write(server, &mut open.connection, positions, &mut writes).await?;
        }
        if !commits {
            if self.window.rows.is_empty() {
                // The server ends a session that stays idle while another table gets its rows.
                server.within(server.call_timeout, open.connection.ping()).await?;
            }
            self.open = Some(open);
            return Ok(());
        }

        for (&id, position) in open.positions.iter().filter(|(_, it)| it.written_ts > it.stored_ts)
        {
            positions.store_ts(server, &mut open.connection, id, position.written_ts).await?;
        }
        writing.commit(open.connection, open.has_grown).await
    }
}

/// A writer of another kind does not keep to the feed's positions, and may take the target back behind them.
pub(crate) async fn forget_other_positions(writing: &Writing) -> Result<()> {
    let Writing { pool, positions, atomicity, .. } = writing;
    let mut connection = pool.take().await?;
    for (id, _) in positions.list(&pool.server, &mut connection, POSITION_IDS).await? {
        let kind = if id == FEED_POSITION_ID { Atomicity::Feed } else { Atomicity::Table };
        if kind != *atomicity {
            positions.delete(&pool.server, &mut connection, id).await?;
        }
    }
    pool.give_back(connection);
    Ok(())
}

/// Up to here the target has all of a feed's changes, if that has kept its transactions whole.
pub(crate) async fn feed_position(
    server: &Server,
    connection: &mut Connection,
    feed_id: &str,
) -> Result<Option<Ts>> {
    let ids = FEED_POSITION_ID..=FEED_POSITION_ID;
    let found = Positions::of_feed(feed_id).list(server, connection, ids).await?;
    Ok(found.first().map(|(_, ts)| *ts))
}

/// Under which `table_id` the position of a table's rows is kept.
fn position_id(atomicity: Atomicity, mapping: &TableMapping) -> i64 {
    match atomicity {
        Atomicity::Table => FEED_POSITION_ID + 1 + (digest_of(mapping.name.as_bytes()) >> 2) as i64,
        Atomicity::Feed | Atomicity::None => FEED_POSITION_ID,
    }
}
