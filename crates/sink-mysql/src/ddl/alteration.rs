//! What the clauses of an `ALTER TABLE` are made from.

use std::collections::BTreeMap;

use spanfeed_schema::definition::{ColumnDefinition, TableDefinition};

use super::dialect::Dialect;
use crate::target_table::{TargetColumn, TargetTable};

/// The table before and after the DDL, as far as the target can have it, and as the target has it now.
#[derive(Clone, Copy)]
pub(super) struct Alteration<'a> {
    pub before: &'a TableDefinition,
    pub after: &'a TableDefinition,
    pub target: &'a TargetTable,
    pub fills: &'a BTreeMap<i64, Option<String>>,
    pub dialect: &'a Dialect,
    pub is_repeat: bool,
}

impl<'a> Alteration<'a> {
    /// The target's column for `new`, under its old name if it still has that.
    pub fn target_column(&self, new: &ColumnDefinition) -> Option<&'a TargetColumn> {
        let old = self.before.column_with_id(new.id);
        let under_old_name = old.and_then(|old| self.target.column(&old.column.name));
        under_old_name.or_else(|| self.target.column(&new.column.name))
    }
}
