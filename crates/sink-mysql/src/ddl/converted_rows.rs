//! The rows that come with a change of a column's type, because the target may convert them wrong.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::ConvertedRows;
use spanfeed_schema::{Image, TableSchema};

use super::session::{KeylessDdl, Session};
use crate::keyless::Positions;
use crate::mapping::TableMapping;
use crate::own_columns;
use crate::statements::{OnConflict, arrange, push_match, statements};
use crate::transaction::begin_and_write;
use crate::window::{RowOrigin, Write};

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
        if let Some(keyless) = session.keyless.clone() {
            return self.apply_once(session, keyless).await;
        }
        let mut writes = arrange(self.writes().collect());
        let kept = own_columns::read(session.connection, &mut writes).await;
        kept.map_err(|error| session.server.failure(&error))?;
        for statement in statements(&writes, OnConflict::Replace) {
            session.run(&statement).await?;
        }
        Ok(())
    }

    /// Without a key, a new row replaces no old one, so those must have been deleted before the DDL.
    async fn apply_once(&self, session: &mut Session<'_>, keyless: KeylessDdl) -> Result<()> {
        let KeylessDdl { positions, table_id, ts } = keyless;
        let server = session.server;
        Positions::create_tables(server, session.connection).await?;
        if !self.are_old && positions.ts(server, session.connection, table_id).await? < ts {
            return Err(Error::invalid(format!(
                "the target has converted the rows of table {} itself, and without a key those that \
                 it converts in another way cannot be found; load the table into the target as it was \
                 at this ts, and skip the DDL",
                self.mapping.name
            )));
        }
        let mut writes = Vec::from_iter(self.writes());
        for (row_id, write) in (0..).zip(&mut writes) {
            write.origin = Some(RowOrigin { table_id, ts, row_id });
        }
        // Once the rows that store a date are gone, none can be taken for one that stores none.
        writes.sort_by_key(|write| write.values.iter().any(|value| value.is_unstored_date()));
        session.note_beginning().await?;
        begin_and_write(server, session.connection, &positions, &mut writes).await?;
        session.run("COMMIT").await
    }

    async fn read(
        session: &mut Session<'_>,
        converted_rows: &ConvertedRows,
        table: &TableSchema,
        are_old: bool,
    ) -> Result<Self> {
        let mapping = TableMapping::read(session.server, session.connection, table).await?;
        let damaged = || Error::invalid("a DDL's description is damaged");
        if mapping.identity.is_empty() && session.keyless.is_none() {
            return Err(damaged());
        }
        let images = converted_rows.images(are_old, &table.columns).ok_or_else(damaged)?;
        Ok(Self { mapping, images, are_old })
    }

    fn writes(&self) -> impl Iterator<Item = Write<'_>> {
        let values = self.images.iter().map(|image| image.view().values().collect());
        values.map(|values| Write::new(&self.mapping, self.are_old, values))
    }
}
