//! Carries the values of the columns that only the target has over a `REPLACE` of their row.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use spanfeed_schema::{Column, ColumnType, Value, sql};

use crate::statements::{push_literal, push_match};
use crate::window::Write;

const ROWS_PER_QUERY: usize = 200;

/// Sets [`Write::own`] for the rows that are there, and locks them. `writes` are sorted by table.
pub(crate) async fn read(
    connection: &mut Conn,
    writes: &mut [Write<'_>],
) -> mysql_async::Result<()> {
    for run in writes.chunk_by_mut(Write::is_like) {
        let mapping = run[0].mapping;
        if mapping.own.is_empty() || run[0].is_delete {
            continue;
        }
        for writes in run.chunks_mut(ROWS_PER_QUERY) {
            let rows: Vec<Row> = connection.query(query(writes)).await?;
            for write in writes.iter_mut() {
                write.own = None;
            }
            for row in rows {
                let write = row.get_opt::<usize, _>(0).and_then(|at| writes.get_mut(at.ok()?));
                if let Some(write) = write {
                    write.own = Some(literals(&mapping.own, &row));
                }
            }
        }
    }
    Ok(())
}

/// Each row of the answer begins with the place of its write.
fn query(writes: &[Write<'_>]) -> String {
    let mapping = writes[0].mapping;
    let matches = Vec::from_iter(writes.iter().map(|write| {
        let mut condition = String::new();
        push_match(&mut condition, write, &mapping.identity);
        format!("({condition})")
    }));
    let places = matches.iter().enumerate().map(|(at, it)| format!(" WHEN {it} THEN {at}"));
    let selected = mapping.own.iter().map(|column| match column.kind {
        ColumnType::Enum | ColumnType::Set | ColumnType::Bit => {
            format!(", {} + 0", sql::name(&column.name))
        }
        // A FLOAT is shown with six digits, and has more.
        ColumnType::Float => format!(", {} + 0e0", sql::name(&column.name)),
        _ => format!(", {}", sql::name(&column.name)),
    });
    format!(
        "SELECT CASE{} END{} FROM {} WHERE {} FOR UPDATE",
        String::from_iter(places),
        String::from_iter(selected),
        mapping.name,
        matches.join(" OR ")
    )
}

fn literals(columns: &[Column], row: &Row) -> String {
    let mut sql = String::new();
    for (at, column) in columns.iter().enumerate() {
        sql.push(',');
        match row.get_opt::<Vec<u8>, _>(at + 1).and_then(Result::ok) {
            Some(text) => push_literal(&mut sql, column, Value::from_text(column, &text)),
            None => sql.push_str("NULL"),
        }
    }
    sql
}
