//! Reads a table's rows back.

use std::sync::Arc;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{QueryResult, Row, TextProtocol};
use spanfeed_core::Result;
use spanfeed_schema::{Image, TableSchema, Value, sql, text};
use spanfeed_sink::{RowChoice, RowRange, RowRepair, StoredTable, TableFit};
use tokio::sync::mpsc::Sender;

use super::long_query::LongQuery;
use super::repair::MysqlRepair;
use super::selected::SelectedColumn;
use crate::compare;
use crate::connection::Connection;
use crate::errors::{NO_SUCH_VARIABLE, unless};
use crate::mapping::TableMapping;
use crate::pool::Pool;
use crate::statements::push_match;
use crate::target_table::TargetTable;
use crate::window::Write;

const BATCH_BYTES: usize = 64 << 10;
/// Without it, the server's `sql_select_limit` could hide rows.
const ALL_ROWS: &str = "LIMIT 9223372036854775807";
/// Under a rate limit the server must wait for us, and by default it gives up after a minute.
const WAIT_FOR_READER: &str = "SET net_write_timeout = 3600";

struct MysqlTable {
    pool: Arc<Pool>,
    mapping: Arc<TableMapping>,
    /// One for each column of the source.
    selected: Arc<[SelectedColumn]>,
    /// The columns that lead an index.
    indexed: Vec<usize>,
    /// A query for all rows.
    select: String,
}

/// Fails if the table is missing, or if our user may not read it.
pub(crate) async fn open(pool: &Arc<Pool>, schema: &TableSchema) -> Result<TableFit> {
    let server = &pool.server;
    let mut connection = pool.take().await?;
    let read = TargetTable::read(&mut connection, &schema.db, &schema.name);
    let target = server.within(server.call_timeout, read).await?;
    pool.give_back(connection);
    let target = target.ok_or_else(|| server.no_table(schema))?;
    let mut shared = vec!["1".to_owned()];
    for column in &schema.columns {
        if target.column(&column.name).is_some() {
            shared.push(sql::name(&column.name));
        }
    }
    first_value(pool, format!("SELECT {} FROM {schema} LIMIT 0", shared.join(", "))).await?;
    let differences = compare::differences(schema, &target);
    if !differences.is_empty() {
        return Ok(TableFit::Differs(differences));
    }
    Ok(TableFit::Fits(Box::new(MysqlTable::new(pool.clone(), schema, &target))))
}

#[async_trait]
impl StoredTable for MysqlTable {
    fn key(&self) -> &[usize] {
        &self.mapping.identity
    }

    fn shown_text(&self, column: usize, text: &[u8]) -> Option<String> {
        self.selected[column].shown_text(text)
    }

    async fn cut(&self, range: RowRange, rows: usize) -> Result<Option<i128>> {
        if !self.indexed.contains(&range.column) {
            return Ok(None);
        }
        let table = &self.mapping.name;
        let name = &self.mapping.names[range.column];
        let within = self.condition(RowChoice::Range(range));
        let query =
            format!("SELECT {name} FROM {table} WHERE {within} ORDER BY {name} LIMIT {rows}, 1");
        Ok(first_value(&self.pool, query).await?.and_then(|value| text::parse(&value)))
    }

    async fn read(&self, choice: RowChoice<'_>, batches: Sender<Vec<Image>>) -> Result<()> {
        let server = &self.pool.server;
        let mut connection = self.pool.take().await?;
        let mut long_query = None;
        if matches!(choice, RowChoice::Range(_)) {
            let set =
                async { unless(&NO_SUCH_VARIABLE, connection.query_drop(WAIT_FOR_READER).await) };
            server.within(server.call_timeout, set).await?;
            long_query = Some(LongQuery::on(&self.pool, &mut connection).await?);
        }
        let outcome = self.send_rows(&mut connection, choice, batches).await;
        // After a failure the server may be a new process, in which the id is another session's.
        if let Some(long_query) = long_query
            && outcome != Ok(false)
        {
            long_query.end();
        }
        if outcome? {
            self.pool.give_back(connection);
        }
        Ok(())
    }

    async fn begin_repair(&self) -> Result<Box<dyn RowRepair>> {
        let repair =
            MysqlRepair::begin(self.pool.clone(), self.mapping.clone(), self.selected.clone());
        Ok(Box::new(repair.await?))
    }
}

impl MysqlTable {
    /// `target` has all columns of `schema`.
    fn new(pool: Arc<Pool>, schema: &TableSchema, target: &TargetTable) -> Self {
        let mapping = TableMapping::new(schema, target);
        let select = |at| SelectedColumn::of(&mapping, target, at).expect("no column is missing");
        let selected = Vec::from_iter((0..schema.columns.len()).map(select));
        let expressions = selected.iter().map(|it| it.expression.as_str());
        let leads = target.indexes.iter().filter_map(|index| index.parts.first()?.column());
        Self {
            pool,
            select: format!(
                "SELECT {} FROM {}",
                Vec::from_iter(expressions).join(", "),
                mapping.name
            ),
            indexed: leads.filter_map(|name| schema.column_named(name)).collect(),
            selected: selected.into(),
            mapping: Arc::new(mapping),
        }
    }

    fn condition(&self, choice: RowChoice<'_>) -> String {
        match choice {
            RowChoice::Range(range) => between(&self.mapping.names[range.column], range),
            RowChoice::Keys(keys) => {
                let mut sql = String::new();
                for key in keys {
                    sql.push_str(if sql.is_empty() { "(" } else { " OR (" });
                    push_match(
                        &mut sql,
                        &Write::deleting(&self.mapping, key),
                        &self.mapping.identity,
                    );
                    sql.push(')');
                }
                sql
            }
        }
    }

    /// Returns whether the reader has taken all of them.
    async fn send_rows(
        &self,
        connection: &mut Connection,
        choice: RowChoice<'_>,
        batches: Sender<Vec<Image>>,
    ) -> Result<bool> {
        let server = &self.pool.server;
        let query = format!("{} WHERE {} {ALL_ROWS}", self.select, self.condition(choice));
        let mut answer = server.within(server.call_timeout, connection.query_iter(query)).await?;
        let mut has_more = true;
        while has_more {
            let mut batch = Vec::new();
            has_more =
                server.within(server.call_timeout, self.fill(&mut batch, &mut answer)).await?;
            if batches.send(batch).await.is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns whether more rows may follow.
    async fn fill(
        &self,
        batch: &mut Vec<Image>,
        answer: &mut QueryResult<'_, 'static, TextProtocol>,
    ) -> mysql_async::Result<bool> {
        let mut bytes = 0;
        let mut image = Image::default();
        while bytes < BATCH_BYTES {
            let Some(row) = answer.next().await? else { return Ok(false) };
            self.decode(&row, &mut image);
            bytes += image.view().as_bytes().len();
            batch.push(image.clone());
        }
        Ok(true)
    }

    fn decode(&self, row: &Row, image: &mut Image) {
        image.clear();
        for (at, selected) in self.selected.iter().enumerate() {
            image.push(match row.as_ref(at) {
                Some(mysql_async::Value::Bytes(text)) => selected.value(text),
                _ => Value::Null,
            });
        }
    }
}

/// `None` for NULL, and if there is no row.
async fn first_value(pool: &Pool, query: String) -> Result<Option<Vec<u8>>> {
    let server = &pool.server;
    let mut connection = pool.take().await?;
    let row = server.within(server.call_timeout, connection.query_first::<Row, _>(query)).await?;
    pool.give_back(connection);
    Ok(row.and_then(|row| row.get_opt::<Vec<u8>, _>(0)?.ok()))
}

/// Ranges that tile all integers must cover all rows, and the target may allow NULL in a key.
fn between(name: &str, range: RowRange) -> String {
    match (range.start, range.end) {
        (None, None) => "TRUE".into(),
        (None, Some(end)) => format!("({name} < {end} OR {name} IS NULL)"),
        (Some(start), None) => format!("{name} >= {start}"),
        (Some(start), Some(end)) => format!("{name} >= {start} AND {name} < {end}"),
    }
}
