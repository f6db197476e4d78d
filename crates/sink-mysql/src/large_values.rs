//! Sends a large value ahead of its statement, a piece at a time, into variables of the session.
//!
//! Within the statement it would be held three more times: as SQL, as a command and as a packet, and
//! each at twice its size if it is hex.

use crc_fast::CrcAlgorithm;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, Result};

use crate::server::Server;
use crate::window::Write;

const LARGE_BYTES: usize = 1 << 20;
/// As hex it is as long as any other statement.
const PIECE_BYTES: usize = 256 << 10;

/// Fills in [`Write::sent_ahead`], which holds for this connection alone.
pub(crate) async fn send(
    server: &Server,
    connection: &mut Conn,
    writes: &mut [Write<'_>],
) -> Result<()> {
    let mut variables = 0;
    for write in writes.iter_mut().filter(|write| !write.is_delete || write.is_keyless_delete()) {
        write.sent_ahead.clear();
        for &at in &write.mapping.written {
            let Some(large) = write.values[at].as_bytes().filter(|large| large.len() > LARGE_BYTES)
            else {
                continue;
            };
            let place = format!("column {} of {}", write.mapping.names[at], write.mapping.name);
            let bytes = send_value(server, connection, large, &mut variables).await;
            let bytes = bytes.map_err(|error| error.context(place))?;
            let column = &write.mapping.table.columns[at];
            let is_text = !column.holds_bytes() && str::from_utf8(large).is_ok();
            let value = if is_text { format!("CONVERT({bytes} USING utf8mb4)") } else { bytes };
            write.sent_ahead.push((at, value));
        }
    }
    Ok(())
}

/// Returns an expression for the bytes of `value`. `variables` counts those in use.
async fn send_value(
    server: &Server,
    connection: &mut Conn,
    value: &[u8],
    variables: &mut usize,
) -> Result<String> {
    let mut names = Vec::new();
    for piece in value.chunks(PIECE_BYTES) {
        *variables += 1;
        let name = format!("@spanfeed_{variables}");
        let statement = format!("SET {name} = CAST(x'{}' AS BINARY)", hex::encode(piece));
        server.within(server.call_timeout, connection.query_drop(statement)).await?;
        names.push(name);
    }
    let joined = format!("CONCAT({})", names.join(","));

    // Past max_allowed_packet, CONCAT gives NULL and only a warning, and a lax session would store that.
    let query = connection.query_first::<Option<u64>, _>(format!("SELECT CRC32({joined})"));
    let checksum = server.within(server.call_timeout, query).await?.flatten();
    if checksum != Some(crc_fast::checksum(CrcAlgorithm::Crc32IsoHdlc, value)) {
        return Err(Error::invalid(format!(
            "the server cannot put a value of {} bytes together; raise its max_allowed_packet",
            value.len()
        )));
    }
    Ok(joined)
}
