//! Which tables a DDL concerns. No I/O.

use spanfeed_schema::definition::{Definition, Occasion};
use spanfeed_schema::{Action, Ddl, sql};

/// Databases and names. An empty name stands for all of its database.
#[derive(Default)]
pub(super) struct Scope(Vec<(String, String)>);

impl Scope {
    /// Besides its own, the tables that its foreign keys and its view refer to.
    pub fn of(ddl: &Ddl) -> Self {
        let mut names = vec![(ddl.db.clone(), ddl.table.clone())];
        names.extend(ddl.other.clone());
        let definitions = ddl.change.iter().flat_map(|it| it.before.iter().chain(&it.after));
        for definition in definitions {
            match definition {
                Definition::Table(table) => {
                    let keys = table.foreign_keys.iter();
                    names.extend(keys.map(|key| (key.parent_db.clone(), key.parent_table.clone())));
                }
                Definition::View(view) => names.extend(sql::named_tables(&view.select)),
                Definition::Database(_) | Definition::Sequence(_) => {}
            }
        }
        Self(names)
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
        self.0.sort();
        self.0.dedup();
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|(db, name)| {
            other.0.iter().any(|(other_db, other_name)| {
                sql::same_name(db, other_db)
                    && (name.is_empty()
                        || other_name.is_empty()
                        || sql::same_name(name, other_name))
            })
        })
    }
}

/// Whether it changes one table, and leaves its name and its ties to others as they are.
pub(super) fn alters_one_table(ddl: &Ddl) -> bool {
    let Some(change) = &ddl.change else { return false };
    match (&change.before, &change.after) {
        (Some(Definition::Table(before)), Some(Definition::Table(after))) => {
            ddl.action != Action::RENAME_TABLE
                && change.exchange.is_none()
                && before.foreign_keys == after.foreign_keys
        }
        _ => change.occasion == Occasion::Recopy,
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_schema::definition::{Change, ForeignKey, TableDefinition};

    use super::*;

    fn alter(db: &str, name: &str, parents: [&[&str]; 2]) -> Ddl {
        let key = |parent: &&str| ForeignKey {
            parent_db: db.into(),
            parent_table: (*parent).into(),
            ..ForeignKey::default()
        };
        let [before, after] = parents.map(|parents| {
            let foreign_keys = parents.iter().map(key).collect();
            let table = TableDefinition { foreign_keys, ..Default::default() };
            Some(Definition::Table(Box::new(table)))
        });
        let change = Some(Change { before, after, ..Change::default() }.into());
        Ddl { db: db.into(), table: name.into(), change, ..Ddl::default() }
    }

    #[test]
    fn a_ddl_waits_for_its_table_its_parents_and_its_database() {
        let held = Scope::of(&alter("d", "parent", [&[], &[]]));
        let waits = |ddl: Ddl| Scope::of(&ddl).overlaps(&held);
        assert!(waits(alter("D", "Parent", [&[], &[]])));
        assert!(waits(alter("d", "child", [&[], &["parent"]])));
        assert!(waits(Ddl { db: "d".into(), ..Ddl::default() }));
        assert!(!waits(alter("d", "other", [&[], &[]])));
        assert!(!waits(Ddl { db: "e".into(), ..Ddl::default() }));
    }

    #[test]
    fn a_change_of_foreign_keys_concerns_more_than_one_table() {
        assert!(alters_one_table(&alter("d", "child", [&["parent"], &["parent"]])));
        assert!(!alters_one_table(&alter("d", "child", [&["parent"], &[]])));
    }
}
