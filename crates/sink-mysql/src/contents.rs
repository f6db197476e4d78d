//! What a server's tables hold, for a copy or a restore that must not write over rows.

use mysql_async::prelude::Queryable;
use spanfeed_core::Result;
use spanfeed_schema::sql;

use crate::errors::{NO_SUCH_TABLE, unless};
use crate::server::Server;

/// Those of `tables` that exist and have a row.
pub(crate) async fn filled_tables(server: &Server, tables: &[(&str, &str)]) -> Result<Vec<String>> {
    let mut filled = Vec::new();
    let mut connection = server.connect().await?;
    for (db, table) in tables {
        let name = sql::qualified(db, table);
        let row = connection.query_first::<u8, _>(format!("SELECT 1 FROM {name} LIMIT 1"));
        let row = server.within(server.call_timeout, async { unless(&NO_SUCH_TABLE, row.await) });
        if row.await?.flatten().is_some() {
            filled.push(name);
        }
    }
    Ok(filled)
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
