//! The DDL with which a copy begins.

use std::collections::BTreeSet;

use spanfeed_core::{Result, Ts};
use spanfeed_schema::definition::{Change, Definition, Occasion};
use spanfeed_schema::sql::{self, create};
use spanfeed_schema::{Action, Ddl};

use super::{Catalog, CatalogTable};
use crate::info::DbInfo;

impl Catalog {
    /// The statements that make all that is chosen, each after those that it needs. They have the
    /// target's names.
    pub fn creations(&self) -> impl Iterator<Item = Result<Ddl>> {
        let objects = self.objects_in_order().map(|catalog_table| self.creation(catalog_table));
        let databases = self.chosen_databases().map(|db| Ok(database_creation(db)));
        databases
            .chain(objects)
            .filter(|ddl| !ddl.as_ref().is_ok_and(|ddl| self.selection.ignores_ddl(ddl, Ts::ZERO)))
            .flat_map(|ddl| match ddl {
                Ok(ddl) => self.selection.renames.rename_ddl(ddl).into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            })
    }

    pub(super) fn chosen_databases(&self) -> impl Iterator<Item = &DbInfo> {
        let all = self.dbs.values().map(|db| &**db);
        all.filter(|db| self.selection.chooses_database(&db.db_name.0))
    }

    /// All that is chosen but the databases, each after those that it needs.
    pub(super) fn objects_in_order(&self) -> impl Iterator<Item = &CatalogTable> {
        let sequences = self.of_kind(Action::CREATE_SEQUENCE);
        sequences.chain(self.of_kind(Action::CREATE_TABLE)).chain(self.views_in_order())
    }

    pub(super) fn creation(&self, catalog_table: &CatalogTable) -> Result<Ddl> {
        let ddl = catalog_table.ddl(catalog_table.creation(), String::new())?;
        Ok(copied(Ddl { is_quiet: !catalog_table.has_rows(), ..ddl }, self.define(catalog_table)?))
    }

    fn of_kind(&self, creation: Action) -> impl Iterator<Item = &CatalogTable> {
        let all = self.tables.values().map(|catalog_table| &**catalog_table);
        all.filter(move |catalog_table| {
            catalog_table.creation() == creation && self.selection.mirrors(catalog_table)
        })
    }

    fn views_in_order(&self) -> Vec<&CatalogTable> {
        let folded = |(db, table): (&str, &str)| (db.to_lowercase(), table.to_lowercase());
        let mut waiting = Vec::from_iter(self.of_kind(Action::CREATE_VIEW).map(|catalog_table| {
            let select = catalog_table.info.view.as_ref().map_or("", |view| &view.view_select);
            let reads = sql::named_tables(select);
            (catalog_table, Vec::from_iter(reads.iter().map(|(db, table)| folded((db, table)))))
        }));
        let mut ordered = Vec::new();
        while !waiting.is_empty() {
            let unmade = BTreeSet::from_iter(waiting.iter().map(|(it, _)| folded(it.names())));
            let (mut ready, mut rest): (Vec<_>, Vec<_>) = waiting
                .into_iter()
                .partition(|(_, reads)| !reads.iter().any(|it| unmade.contains(it)));
            // Views that read each other cannot be used on the source either.
            if ready.is_empty() {
                ready.append(&mut rest);
            }
            ordered.extend(ready.into_iter().map(|(catalog_table, _)| catalog_table));
            waiting = rest;
        }
        ordered
    }
}

pub(super) fn database_creation(db: &DbInfo) -> Ddl {
    let ddl = Ddl { action: Action::CREATE_DATABASE, db: db.db_name.0.clone(), ..Ddl::default() };
    copied(ddl, db.define())
}

fn copied(ddl: Ddl, definition: Definition) -> Ddl {
    let query = create::statement(&definition);
    let change = Change { after: Some(definition), occasion: Occasion::Copy, ..Change::default() };
    Ddl { query, change: Some(change.into()), ..ddl }
}
