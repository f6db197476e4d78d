//! One transaction in the target, from its `BEGIN` to its `COMMIT`.

use std::sync::Arc;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, ErrorKind, KEPT_BUFFER_BYTES_MAX, Result};
use spanfeed_sink::Context;

use crate::connection::Connection;
use crate::consistency::Atomicity;
use crate::keyless::{self, Positions};
use crate::pool::Pool;
use crate::server::Server;
use crate::statements::{OnConflict, statements};
use crate::window::Write;
use crate::{computed, large_values, own_columns};

/// What all transactions of one sink share.
#[derive(Clone)]
pub(crate) struct Writing {
    pub pool: Arc<Pool>,
    pub context: Context,
    pub positions: Positions,
    pub atomicity: Atomicity,
}

impl Writing {
    /// A connection that has grown is not used again.
    pub async fn commit(&self, mut connection: Connection, has_grown: bool) -> Result<()> {
        // A statement can wait long for a lock. Only this last step makes it count.
        if self.context.writer.as_ref().is_some_and(|writer| !writer.fence.is_open()) {
            return Err(Error::invalid("the node's lease has run out"));
        }
        let server = &self.pool.server;
        server.within(server.call_timeout, connection.query_drop("COMMIT")).await?;
        if !has_grown {
            self.pool.give_back(connection);
        }
        Ok(())
    }
}

/// Begins a transaction, and makes those of `writes` that it may. They are sorted by table.
///
/// Returns whether the connection has grown: it keeps a buffer as large as its longest statement, and
/// its session keeps its variables.
pub(crate) async fn begin_and_write(
    server: &Server,
    connection: &mut Connection,
    positions: &Positions,
    writes: &mut Vec<Write<'_>>,
) -> Result<bool> {
    begin(server, connection, writes.iter().any(|write| write.origin.is_some())).await?;
    write(server, connection, positions, writes).await
}

pub(crate) async fn begin(
    server: &Server,
    connection: &mut Connection,
    locks_positions: bool,
) -> Result<()> {
    // An optimistic transaction would lock none.
    let begin = if connection.is_tidb && locks_positions { "BEGIN PESSIMISTIC" } else { "BEGIN" };
    server.within(server.call_timeout, connection.query_drop(begin)).await
}

/// As [`begin_and_write`], in a transaction that has begun.
pub(crate) async fn write(
    server: &Server,
    connection: &mut Connection,
    positions: &Positions,
    writes: &mut Vec<Write<'_>>,
) -> Result<bool> {
    positions.admit(server, connection, writes).await?;
    server.within(server.call_timeout, own_columns::read(connection, writes)).await?;

    let mut has_grown = false;
    for run in writes.chunk_by_mut(|a, b| !a.is_keyless_delete() && !b.is_keyless_delete()) {
        has_grown |= match run[0].origin {
            Some(origin) if run[0].is_keyless_delete() => {
                large_values::send(server, connection, run).await?;
                keyless::delete_one(server, connection, positions, &run[0], origin).await?
                    || !run[0].sent_ahead.is_empty()
            }
            _ => send(server, connection, run, OnConflict::Replace).await?,
        };
    }
    Ok(has_grown)
}

/// Makes writes that have the values of the target's own columns, and whose deletes have a key.
/// Returns whether the connection has grown.
pub(crate) async fn send(
    server: &Server,
    connection: &mut Conn,
    writes: &mut [Write<'_>],
    on_conflict: OnConflict,
) -> Result<bool> {
    large_values::send(server, connection, writes).await?;
    let mut has_grown = writes.iter().any(|write| !write.sent_ahead.is_empty());
    for statement in statements(writes, on_conflict) {
        has_grown |= statement.len() > KEPT_BUFFER_BYTES_MAX;
        let what = statement.split(" (").next().unwrap_or_default();
        server
            .within(server.call_timeout, connection.query_drop(&statement))
            .await
            .map_err(|error| with_advice(error.context(what)))?;
    }
    computed::check(server, connection, writes).await?;
    Ok(has_grown)
}

fn with_advice(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable => error,
        _ => Error::invalid(format!(
            "{error}. The source holds that row, so let the target's table take it too, such as by \
             a wider charset or one check fewer, and start again"
        )),
    }
}
