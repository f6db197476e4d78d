//! What a transaction does before its `COMMIT`.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, ErrorKind, KEPT_BUFFER_BYTES_MAX, Result};

use crate::connection::Connection;
use crate::keyless::{self, Positions};
use crate::server::Server;
use crate::statements::{OnConflict, statements};
use crate::window::Write;
use crate::{computed, large_values, own_columns};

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
    // An optimistic transaction would lock no position.
    let must_lock = connection.is_tidb && writes.iter().any(|write| write.origin.is_some());
    let begin = if must_lock { "BEGIN PESSIMISTIC" } else { "BEGIN" };
    server.within(server.call_timeout, connection.query_drop(begin)).await?;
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
