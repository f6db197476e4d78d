//! The rows that come with a change of a column's type, because the target may convert them wrong.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::ConvertedRows;
use spanfeed_schema::{Image, TableSchema};

use super::session::Session;
use crate::mapping::TableMapping;
use crate::own_columns;
use crate::statements::{OnConflict, arrange, push_match, statements};
use crate::window::Write;

/// Of one side of the DDL, and fitted to the target's table as it is now.
pub(super) struct ConvertedRowWrites {
    mapping: TableMapping,
    images: Vec<Image>,
    are_old: bool,
}

impl ConvertedRowWrites {
    pub async fn before(session: &mut Session<'_>, converted_rows: &ConvertedRows) -> Result<Self> {
        Self::read(session, converted_rows, &converted_rows.before, true).await
    }

    pub async fn after(
        session: &mut Session<'_>,
        converted_rows: &ConvertedRows,
        table: &TableSchema,
    ) -> Result<Self> {
        Self::read(session, converted_rows, table, false).await
    }

    /// The condition that a row is one of them.
    pub fn condition(&self) -> String {
        let mut sql = "FALSE".to_owned();
        for write in self.writes() {
            sql.push_str(" OR (");
            push_match(&mut sql, &write, &self.mapping.identity);
            sql.push(')');
        }
        sql
    }

    /// Deletes the old ones, or writes the new ones.
    pub async fn apply(&self, session: &mut Session<'_>) -> Result<()> {
        let mut writes = arrange(self.writes().collect());
        let kept = own_columns::read(session.connection, &mut writes).await;
        kept.map_err(|error| session.server.failure(&error))?;
        for statement in statements(&writes, OnConflict::Replace) {
            session.run(&statement).await?;
        }
        Ok(())
    }

    async fn read(
        session: &mut Session<'_>,
        converted_rows: &ConvertedRows,
        table: &TableSchema,
        are_old: bool,
    ) -> Result<Self> {
        let mapping = TableMapping::read(session.server, session.connection, table).await?;
        let damaged = || Error::invalid("a DDL's description is damaged");
        if mapping.identity.is_empty() {
            return Err(damaged());
        }
        let images = converted_rows.images(are_old, &table.columns).ok_or_else(damaged)?;
        Ok(Self { mapping, images, are_old })
    }

    fn writes(&self) -> impl Iterator<Item = Write<'_>> {
        self.images.iter().map(|image| Write {
            mapping: &self.mapping,
            is_delete: self.are_old,
            values: image.view().values().collect(),
            own: None,
            sent_ahead: Vec::new(),
        })
    }
}
