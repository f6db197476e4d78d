//! The connection on which one DDL runs. It may take hours, so nothing here has a time limit.

use mysql_async::Params;
use mysql_async::prelude::{FromRow, Queryable};
use spanfeed_core::{Error, ErrorKind, Result, Ts};
use spanfeed_schema::definition::{IndexKind, TableDefinition};

use super::dialect::Dialect;
use super::projection::{Projection, project};
use crate::connection::Connection;
use crate::errors::{NO_SUCH_VARIABLE, unless};
use crate::keyless::Positions;
use crate::server::{LAX, Server};
use crate::target_table::TargetTable;

/// They let the target take what the source took. A server may lack any of them.
const MYSQL_SETTINGS: [&str; 4] = [
    // TiDB compares the strings in a view by it.
    "collation_connection = 'utf8mb4_bin'",
    "default_storage_engine = 'InnoDB'",
    "explicit_defaults_for_timestamp = 1",
    "restrict_fk_on_non_standard_key = 0",
];
const TIDB_SETTINGS: [&str; 4] = [
    "tidb_allow_remove_auto_inc = 1",
    "tidb_enable_auto_increment_in_generated = 1",
    "tidb_enable_global_index = 1",
    "tidb_enable_list_partition = 1",
];

pub(super) struct Session<'a> {
    pub server: &'a Server,
    pub connection: &'a mut Connection,
    pub dialect: Dialect,
    /// An earlier try may have done a part of the work.
    pub is_repeat: bool,
    /// What writes to the journal that the DDL has begun. It runs before the first statement, so a DDL
    /// that is refused beforehand leaves no trace.
    pub journal_entry: Option<(&'static str, Params)>,
    /// The target has answered a statement with an error that is not retryable.
    pub was_refused: bool,
    /// Only if rows come with the DDL, and their table lacks a key before or after it.
    pub keyless: Option<KeylessDdl>,
}

/// Such rows must be written once. They have a position of their own.
#[derive(Clone)]
pub(super) struct KeylessDdl {
    pub positions: Positions,
    /// It is negative, so no table has it.
    pub table_id: i64,
    pub ts: Ts,
}

impl<'a> Session<'a> {
    pub async fn open(
        server: &'a Server,
        connection: &'a mut Connection,
        is_repeat: bool,
    ) -> Result<Self> {
        let prepare = async {
            let dialect = Dialect::read(connection).await?;
            // The source has accepted the DDL, perhaps in a lax mode.
            connection.query_drop(LAX).await?;
            for setting in if dialect.is_tidb() { &TIDB_SETTINGS[..] } else { &MYSQL_SETTINGS } {
                unless(&NO_SUCH_VARIABLE, connection.query_drop(format!("SET {setting}")).await)?;
            }
            Ok(dialect)
        };
        let dialect = server.within(server.call_timeout, prepare).await?;
        Ok(Self {
            server,
            connection,
            dialect,
            is_repeat,
            journal_entry: None,
            was_refused: false,
            keyless: None,
        })
    }

    pub async fn run(&mut self, statement: &str) -> Result<()> {
        self.run_unless(&[], statement).await.map(drop)
    }

    /// Returns whether it ran, which it has not if it failed with one of `codes`.
    pub async fn run_unless(&mut self, codes: &[u16], statement: &str) -> Result<bool> {
        self.note_beginning().await?;
        tracing::debug!("running {statement:.1000}");
        let error = match unless(codes, self.connection.query_drop(statement).await) {
            Ok(outcome) => return Ok(outcome.is_some()),
            Err(error) => self.server.failure(&error),
        };
        if error.kind() == ErrorKind::Unavailable {
            return Err(error);
        }
        self.was_refused = true;
        Err(Error::invalid(format!(
            "{error}, for {:.600}; repair the target and start again, or make all of the source's \
             statement by hand and skip the DDL",
            format!("{statement:?}")
        )))
    }

    /// Comes before anything changes in the target.
    pub async fn note_beginning(&mut self) -> Result<()> {
        let Some((write, values)) = self.journal_entry.take() else { return Ok(()) };
        self.connection.exec_drop(write, values).await.map_err(|error| self.server.failure(&error))
    }

    pub async fn rows<T: FromRow + Send + 'static>(&mut self, query: &str) -> Result<Vec<T>> {
        self.connection.query(query).await.map_err(|error| self.server.failure(&error))
    }

    /// `from` is a table, and perhaps a condition.
    pub async fn has_row(&mut self, from: &str) -> Result<bool> {
        Ok(!self.rows::<u8>(&format!("SELECT 1 FROM {from} LIMIT 1")).await?.is_empty())
    }

    pub async fn table(&mut self, db: &str, name: &str) -> Result<Option<TargetTable>> {
        let table = TargetTable::read(self.connection, db, name).await;
        table.map_err(|error| self.server.failure(&error))
    }

    pub async fn existing(&mut self, table: &TableDefinition) -> Result<TargetTable> {
        self.table(&table.db, &table.name).await?.ok_or_else(|| self.server.no_table(table))
    }

    pub async fn project(&mut self, table: &TableDefinition) -> Result<Projection> {
        if table.indexes.iter().any(|index| index.kind == IndexKind::Vector) {
            let looked = self.dialect.look_for_tiflash(self.connection).await;
            looked.map_err(|error| self.server.failure(&error))?;
        }
        Ok(project(table, &self.dialect))
    }
}
