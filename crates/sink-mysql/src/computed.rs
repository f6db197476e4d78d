//! Makes sure that the target's generated columns come to the values that the source stored.
//! Servers' functions differ at the edges, such as in how they spell a float.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, Result};
use spanfeed_table::sql;

use crate::Server;
use crate::statements::push_match;
use crate::window::Write;

const ROWS_PER_QUERY: usize = 200;

/// In the transaction that has made `writes`, which are sorted by table.
pub(crate) async fn check(
    server: &Server,
    connection: &mut Conn,
    writes: &[Write<'_>],
) -> Result<()> {
    for run in writes.chunk_by(Write::is_like) {
        let shape = run[0].shape;
        if shape.computed.is_empty() || run[0].is_delete {
            continue;
        }
        for writes in run.chunks(ROWS_PER_QUERY) {
            let differing = connection.query_first::<u8, _>(query(writes));
            if server.within(server.call_timeout, differing).await?.is_some() {
                let names =
                    sql::names(shape.computed.iter().map(|&at| &shape.table.columns[at].name));
                return Err(Error::invalid(format!(
                    "the target's table {} computes another value than the source stored, in one of \
                     the generated columns {names}. Make them plain columns there, and start again",
                    shape.name
                )));
            }
        }
    }
    Ok(())
}

fn query(writes: &[Write<'_>]) -> String {
    let shape = writes[0].shape;
    let mut sql = format!("SELECT 1 FROM {} WHERE ", shape.name);
    for (place, write) in writes.iter().enumerate() {
        sql.push_str(if place > 0 { " OR (" } else { "(" });
        push_match(&mut sql, write, &shape.identity);
        sql.push_str(" AND (");
        push_match(&mut sql, write, &shape.computed);
        sql.push_str(") IS NOT TRUE)");
    }
    sql + " LIMIT 1"
}
