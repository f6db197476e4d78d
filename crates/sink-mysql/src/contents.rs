//! What a server's tables hold, for a copy or a restore that must not write over rows.

use mysql_async::prelude::Queryable;
use spanfeed_core::Result;
use spanfeed_schema::sql;

use crate::connection::Connection;
use crate::errors::{NO_SUCH_TABLE, unless};
use crate::server::Server;

const TABLE_TYPE: &str =
    "SELECT table_type FROM information_schema.tables WHERE table_schema = ? AND table_name = ?";

/// Those of `tables` that exist and have a row.
pub(crate) async fn filled_tables(server: &Server, tables: &[(&str, &str)]) -> Result<Vec<String>> {
    let mut filled = Vec::new();
    let mut connection = server.connect().await?;
    for (db, table) in tables {
        if server.within(server.call_timeout, stores_a_row(&mut connection, db, table)).await? {
            filled.push(sql::qualified(db, table));
        }
    }
    Ok(filled)
}

/// A view or a sequence stores none, and reading one can fail.
async fn stores_a_row(
    connection: &mut Connection,
    db: &str,
    table: &str,
) -> mysql_async::Result<bool> {
    let table_type: Option<String> = connection.exec_first(TABLE_TYPE, (db, table)).await?;
    if matches!(table_type.as_deref(), Some("VIEW" | "SEQUENCE")) {
        return Ok(false);
    }
    let query = format!("SELECT 1 FROM {} LIMIT 1", sql::qualified(db, table));
    let row = unless(&NO_SUCH_TABLE, connection.query_first::<u8, _>(query).await)?;
    Ok(row.flatten().is_some())
}

/// A checksum of each table, or in TiDB its number of rows. `tables` are as [`filled_tables`]
/// names them. A large one takes long, so there is no time limit.
pub(crate) async fn checksums(server: &Server, tables: &[String]) -> Result<Vec<Option<u64>>> {
    let mut connection = server.connect().await?;
    let ask = async {
        let mut sums = Vec::new();
        for name in tables {
            let query = match connection.is_tidb {
                true => format!("SELECT '', COUNT(*) FROM {name}"),
                false => format!("CHECKSUM TABLE {name}"),
            };
            let row: Option<(Vec<u8>, Option<u64>)> = connection.query_first(query).await?;
            sums.push(row.and_then(|(_, sum)| sum));
        }
        Ok(sums)
    };
    ask.await.map_err(|error| server.failure(&error))
}
