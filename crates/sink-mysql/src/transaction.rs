//! What a transaction does between its `BEGIN` and its `COMMIT`.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, ErrorKind, KEPT_BUFFER_BYTES_MAX, Result};

use crate::server::Server;
use crate::statements::{OnConflict, statements};
use crate::window::Write;
use crate::{computed, large_values, own_columns};

/// `writes` are sorted by table. Returns whether the connection has grown: it keeps a buffer as large
/// as its longest statement, and its session keeps its variables.
pub(crate) async fn apply(
    server: &Server,
    connection: &mut Conn,
    writes: &mut [Write<'_>],
) -> Result<bool> {
    server.within(server.call_timeout, own_columns::read(connection, writes)).await?;
    send(server, connection, writes, OnConflict::Replace).await
}

/// The same, for writes that have the values of the target's own columns.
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
