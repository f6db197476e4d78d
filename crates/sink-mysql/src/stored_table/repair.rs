//! The transaction in which `verify` repairs rows.

use std::sync::Arc;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use spanfeed_core::Result;
use spanfeed_schema::Image;
use spanfeed_sink::RowRepair;

use super::selected::SelectedColumn;
use crate::connection::Connection;
use crate::mapping::TableMapping;
use crate::pool::Pool;
use crate::statements::{DELETES_PER_STATEMENT, push_match};
use crate::transaction::apply;
use crate::window::Write;

pub(super) struct MysqlRepair {
    pool: Arc<Pool>,
    mapping: Arc<TableMapping>,
    selected: Arc<[Option<SelectedColumn>]>,
    connection: Connection,
}

impl MysqlRepair {
    pub async fn begin(
        pool: Arc<Pool>,
        mapping: Arc<TableMapping>,
        selected: Arc<[Option<SelectedColumn>]>,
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

    /// By the collation alone, the extra row `A` would also stand for the right row `a`.
    fn delete(&self, keys: &[Image]) -> String {
        let mapping = &*self.mapping;
        let mut sql = format!("DELETE FROM {} WHERE ", mapping.name);
        for (place, key) in keys.iter().enumerate() {
            let write = Write::deleting(mapping, key);
            sql.push_str(if place > 0 { " OR (" } else { "(" });
            push_match(&mut sql, &write, &mapping.identity);
            for &at in &mapping.identity {
                let exact = self.selected[at].as_ref().and_then(|it| it.exact.as_ref());
                if let (Some(exact), Some(text)) = (exact, write.values[at].as_bytes()) {
                    sql += &format!(" AND {exact} = x'{}'", hex::encode(text));
                }
            }
            sql.push(')');
        }
        sql
    }
}

#[async_trait]
impl RowRepair for MysqlRepair {
    async fn write(&mut self, deleted_keys: &[Image], rows: &[Image]) -> Result<()> {
        for keys in deleted_keys.chunks(DELETES_PER_STATEMENT) {
            let statement = self.delete(keys);
            self.run(&statement).await?;
        }
        let mut writes = Vec::new();
        for row in rows {
            let write = Write::new(&self.mapping, false, row.view().values().collect());
            self.mapping.check_values(&write.values)?;
            writes.push(write);
        }
        apply(&self.pool.server, &mut self.connection, &mut writes).await?;
        Ok(())
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.run("COMMIT").await?;
        // Its buffer and its session may have grown as large as the rows.
        self.connection.close().await;
        Ok(())
    }
}
