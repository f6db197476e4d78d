//! Makes sure that the target's generated columns come to the values that the source stored.
//! Servers' functions differ at the edges, such as in how they spell a float. Labels that the target
//! does not show whole are checked in the same way.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, Result};
use spanfeed_schema::sql;

use crate::mapping::TableMapping;
use crate::server::Server;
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
        let mapping = run[0].mapping;
        let is_sure = mapping.computed.is_empty() && mapping.unsure_labels.is_empty();
        // Without a key, a row cannot be found again.
        if is_sure || mapping.identity.is_empty() || run[0].is_delete {
            continue;
        }
        for writes in run.chunks(ROWS_PER_QUERY) {
            let differing = connection.query_first::<u8, _>(query(writes));
            if server.within(server.call_timeout, differing).await?.is_some() {
                return Err(difference(mapping));
            }
        }
    }
    Ok(())
}

fn difference(mapping: &TableMapping) -> Error {
    let advice = |places: &[usize], kind: &str, remedy: &str| {
        let names = sql::names(places.iter().map(|&at| &mapping.table.columns[at].name));
        (!places.is_empty()).then(|| format!("make the {kind} columns {names} {remedy}"))
    };
    let advice = [
        advice(&mapping.computed, "generated", "plain ones"),
        advice(&mapping.unsure_labels, "ENUM or SET", "list the source's labels in its order"),
    ];
    Error::invalid(format!(
        "the target's table {} comes to another value than the source stored; {}, and start again",
        mapping.name,
        Vec::from_iter(advice.into_iter().flatten()).join(", or ")
    ))
}

fn query(writes: &[Write<'_>]) -> String {
    let mapping = writes[0].mapping;
    let mut sql = format!("SELECT 1 FROM {} WHERE ", mapping.name);
    for (place, write) in writes.iter().enumerate() {
        sql.push_str(if place > 0 { " OR (" } else { "(" });
        push_match(&mut sql, write, &mapping.identity);
        sql.push_str(if mapping.computed.is_empty() { " AND (TRUE" } else { " AND (" });
        push_match(&mut sql, write, &mapping.computed);
        for &at in &mapping.unsure_labels {
            if write.values[at].is_null() {
                continue;
            }
            let label = hex::encode(write.values[at].label(&mapping.table.columns[at]));
            sql += &format!(" AND CAST({} AS BINARY) = x'{label}'", mapping.names[at]);
        }
        sql.push_str(") IS NOT TRUE)");
    }
    sql + " LIMIT 1"
}
