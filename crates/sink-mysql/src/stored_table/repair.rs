//! The transaction in which `verify` repairs rows.

use std::sync::Arc;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use spanfeed_core::Result;
use spanfeed_schema::Image;
use spanfeed_sink::RowRepair;

use super::selected::SelectedColumn;
use crate::connection::Connection;
use crate::errors::is_duplicate;
use crate::mapping::TableMapping;
use crate::own_columns;
use crate::pool::Pool;
use crate::statements::{DELETES_PER_STATEMENT, OnConflict, push_match};
use crate::transaction::send;
use crate::window::Write;

pub(super) struct MysqlRepair {
    pool: Arc<Pool>,
    mapping: Arc<TableMapping>,
    selected: Arc<[SelectedColumn]>,
    connection: Connection,
}

impl MysqlRepair {
    pub async fn begin(
        pool: Arc<Pool>,
        mapping: Arc<TableMapping>,
        selected: Arc<[SelectedColumn]>,
    ) -> Result<Self> {
        let connection = pool.take().await?;
        // An optimistic transaction would lock nothing.
        let begin = if connection.is_tidb { "BEGIN PESSIMISTIC" } else { "BEGIN" };
        let mut repair = Self { pool, mapping, selected, connection };
        repair.run(begin).await?;
        Ok(repair)
    }

    async fn run(&mut self, statement: &str) -> Result<()> {
        let server = &self.pool.server;
        server.within(server.call_timeout, self.connection.query_drop(statement)).await
    }

    async fn delete(&mut self, rows: &[Write<'_>]) -> Result<()> {
        for rows in rows.chunks(DELETES_PER_STATEMENT) {
            let conditions = Vec::from_iter(rows.iter().map(|row| self.exact_match(row)));
            let statement =
                format!("DELETE FROM {} WHERE {}", self.mapping.name, conditions.join(" OR "));
            self.run(&statement).await?;
        }
        Ok(())
    }

    /// By the collation alone, the extra row `A` would also stand for the right row `a`.
    fn exact_match(&self, row: &Write<'_>) -> String {
        let identity = &self.mapping.identity;
        let mut sql = String::from("(");
        push_match(&mut sql, row, identity);
        for &at in identity {
            if let Some(condition) = self.selected[at].exact_match(row.values[at]) {
                sql.extend([" AND ", condition.as_str()]);
            }
        }
        sql + ")"
    }
}

#[async_trait]
impl RowRepair for MysqlRepair {
    /// A `REPLACE` would also remove each row that shares a unique value, which no feed would bring back.
    async fn write(&mut self, deleted_keys: &[Image], rows: &[Image]) -> Result<bool> {
        let mapping = self.mapping.clone();
        let deletes = Vec::from_iter(deleted_keys.iter().map(|key| Write::deleting(&mapping, key)));
        self.delete(&deletes).await?;

        let mut writes = Vec::new();
        for row in rows {
            let write = Write::new(&mapping, false, row.view().values().collect());
            mapping.check_values(&write.values)?;
            writes.push(write);
        }
        let pool = self.pool.clone();
        let server = &pool.server;
        server
            .within(server.call_timeout, own_columns::read(&mut self.connection, &mut writes))
            .await?;
        self.delete(&writes).await?;
        match send(server, &mut self.connection, &mut writes, OnConflict::Fail).await {
            Ok(_) => Ok(true),
            Err(error) if is_duplicate(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.run("COMMIT").await?;
        // Its buffer and its session may have grown as large as the rows.
        self.connection.close().await;
        Ok(())
    }
}
