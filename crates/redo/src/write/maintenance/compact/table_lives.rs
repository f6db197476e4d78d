//! Follows the rows of each physical table through a log's DDL, as a target would.
//!
//! Only DDL that the log has counts, so rows that a filter has saved from a `TRUNCATE` stay. An id
//! that cannot be followed is forgotten, and a fold then keeps all of its changes.

use std::collections::{BTreeMap, HashMap};

use spanfeed_schema::definition::{Change, Definition, Method, Occasion, TableDefinition};
use spanfeed_schema::{Action, Column, ColumnType, Ddl, Family};

/// A table's database, and its own name.
type Name = (String, String);

/// A stretch of the log in which the rows of one physical table are known to stay together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Life {
    pub number: u64,
    /// It rises with each DDL after which a target may have rows that the log did not insert.
    pub era: u64,
}

#[derive(Default)]
pub(super) struct TableLives {
    by_id: HashMap<i64, Life>,
    /// The physical ids whose rows each table of the target holds.
    by_name: BTreeMap<Name, Vec<i64>>,
    count: u64,
}

/// What a DDL on a table does with the rows of one of its physical ids.
enum Fate {
    Stay,
    /// They go to the plain table of an exchange.
    Leave(Name),
    Removed,
    /// They live on under other record keys.
    Moved,
}

impl TableLives {
    pub fn get(&self, id: i64) -> Option<Life> {
        self.by_id.get(&id).copied()
    }

    /// Notes that the next rows of `id` go into the table `name`.
    pub fn describe(&mut self, id: i64, name: Name) {
        if self.by_name.get(&name).is_some_and(|ids| ids.contains(&id)) {
            return;
        }
        if self.by_id.contains_key(&id) {
            // A filter has kept a rename or an exchange from the log.
            for ids in self.by_name.values_mut() {
                ids.retain(|other| *other != id);
            }
        }
        self.count += 1;
        self.put(name, id, Life { number: self.count, era: 0 });
    }

    /// Returns the lives whose rows `ddl` removes.
    pub fn apply(&mut self, ddl: &Ddl) -> Vec<Life> {
        let Some(change) = &ddl.change else {
            // Its text alone does not tell which tables it touches.
            self.by_id.clear();
            self.by_name.clear();
            return Vec::new();
        };
        match (&change.before, &change.after) {
            (Some(Definition::Database(db)), None) => self.drop_database(&db.name),
            (Some(Definition::Table(table)), None) => self.end(&name_of(table)),
            (Some(Definition::Table(table)), Some(_)) if ddl.action == Action::TRUNCATE_TABLE => {
                self.end(&name_of(table))
            }
            (Some(Definition::Table(before)), Some(Definition::Table(after))) => {
                self.alter(ddl, change, before, after)
            }
            (None, Some(Definition::Table(table))) if change.occasion == Occasion::Recopy => {
                self.end(&name_of(table))
            }
            // A target that has this table or database already may keep its rows.
            (_, Some(Definition::Table(table))) => {
                self.take(&name_of(table));
                Vec::new()
            }
            (None, Some(Definition::Database(db))) => {
                self.drop_database(&db.name);
                Vec::new()
            }
            _ => Vec::new(),
        }
    }

    fn drop_database(&mut self, db: &str) -> Vec<Life> {
        let later = self.by_name.range((db.to_owned(), String::new())..).map(|(name, _)| name);
        let names = Vec::from_iter(later.take_while(|name| name.0 == db).cloned());
        names.iter().flat_map(|name| self.end(name)).collect()
    }

    fn alter(
        &mut self,
        ddl: &Ddl,
        change: &Change,
        before: &TableDefinition,
        after: &TableDefinition,
    ) -> Vec<Life> {
        let mut fates = Vec::new();
        for (id, life) in self.take(&name_of(before)) {
            fates.push((id, life, fate(id, ddl.action, change, before, after)));
        }
        if let Some(exchange) = &change.exchange {
            for (id, life) in self.take(&name_of(&exchange.plain)) {
                fates.push((id, life, Fate::Stay));
            }
        }

        let begins_era = may_bring_rows(ddl, change, before, after);
        let mut removed = Vec::new();
        for (id, mut life, fate) in fates {
            life.era += u64::from(begins_era);
            match fate {
                Fate::Stay => self.put(name_of(after), id, life),
                Fate::Leave(name) => self.put(name, id, life),
                Fate::Removed => removed.push(life),
                Fate::Moved => {}
            }
        }
        removed
    }

    fn end(&mut self, name: &Name) -> Vec<Life> {
        self.take(name).into_iter().map(|(_, life)| life).collect()
    }

    fn take(&mut self, name: &Name) -> Vec<(i64, Life)> {
        let ids = self.by_name.remove(name).unwrap_or_default();
        ids.iter().filter_map(|id| self.by_id.remove_entry(id)).collect()
    }

    fn put(&mut self, name: Name, id: i64, life: Life) {
        self.by_name.entry(name).or_default().push(id);
        self.by_id.insert(id, life);
    }
}

fn name_of(table: &TableDefinition) -> Name {
    (table.db.clone(), table.name.clone())
}

fn fate(
    id: i64,
    action: Action,
    change: &Change,
    before: &TableDefinition,
    after: &TableDefinition,
) -> Fate {
    let is_partition_of = |table: &TableDefinition| {
        table.partitioning.iter().flat_map(|it| &it.partitions).any(|it| it.id == id)
    };
    let is_plain = before.partitioning.is_none() && after.partitioning.is_none();
    if is_plain || is_partition_of(after) {
        return Fate::Stay;
    }
    if !is_partition_of(before) {
        return Fate::Moved;
    }
    match (&change.exchange, action) {
        (Some(exchange), _) => Fate::Leave(name_of(&exchange.plain)),
        (None, Action::DROP_PARTITION | Action::TRUNCATE_PARTITION) => Fate::Removed,
        (None, _) => Fate::Moved,
    }
}

/// Whether the DDL carries rows, or a target may stop at it until its owner has loaded the table.
/// Either way the target then has rows whose inserts a fold has dropped, so their deletes must stay.
fn may_bring_rows(
    ddl: &Ddl,
    change: &Change,
    before: &TableDefinition,
    after: &TableDefinition,
) -> bool {
    let has_unknown_values = after.columns.iter().any(|new| match before.column_with_id(new.id) {
        Some(old) => !converts_plainly(&old.column, &new.column),
        None => new.generated.is_none() && !change.fills.contains_key(&new.id),
    });
    let is_exchange = change.exchange.is_some();
    let may_misplace_rows = is_exchange && ddl.query.ends_with(" WITHOUT VALIDATION");
    let picks_rows_by_hash = (is_exchange || ddl.action == Action::TRUNCATE_PARTITION)
        && before.partitioning.as_ref().is_some_and(|it| it.method == Method::Key);
    !matches!(change.occasion, Occasion::Statement | Occasion::PartitionRecopy)
        || change.converted_rows.is_some()
        || has_unknown_values
        || may_misplace_rows
        || picks_rows_by_hash
}

/// Whether every server makes the same of each value.
fn converts_plainly(old: &Column, new: &Column) -> bool {
    match old.kind.family() {
        family @ (Family::Exact | Family::Float | Family::Bit | Family::Text) => {
            new.kind.family() == family
        }
        Family::Label => old.kind == new.kind && new.labels.starts_with(&old.labels),
        // The source puts the present time in place of NULL.
        _ if old.kind == ColumnType::Timestamp && old.flags != new.flags => false,
        _ => old.kind == new.kind && old.scale == new.scale,
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_schema::definition::{
        ColumnDefinition, ConvertedRows, DatabaseDefinition, Exchange, Partitioning,
    };

    use super::*;

    fn table(kinds: &[ColumnType]) -> TableDefinition {
        let column = |(id, &kind)| ColumnDefinition {
            id,
            column: Column { kind, ..Column::default() },
            ..ColumnDefinition::default()
        };
        let columns = (0..).zip(kinds).map(column).collect();
        TableDefinition { db: "d".into(), name: "t".into(), columns, ..TableDefinition::default() }
    }

    #[test]
    fn an_era_begins_wherever_a_target_may_get_rows_that_the_log_did_not_insert() {
        use ColumnType::{BigInt, Int, Varchar};
        let plain = Change::default;
        let exchange = || Change { exchange: Some(Exchange::default()), ..plain() };
        let carrying = Change { converted_rows: Some(ConvertedRows::default()), ..plain() };
        for (change, query, after, expected) in [
            (plain(), "", &[BigInt][..], false),
            (plain(), "", &[Varchar], true),
            (plain(), "", &[Int, Int], true),
            (Change { fills: [(1, None)].into(), ..plain() }, "", &[Int, Int], false),
            (Change { occasion: Occasion::UnseenRows, ..plain() }, "", &[Int], true),
            (carrying, "", &[Int], true),
            (exchange(), "", &[Int], false),
            (exchange(), "WITH TABLE u WITHOUT VALIDATION", &[Int], true),
        ] {
            let ddl = Ddl { query: query.into(), ..Ddl::default() };
            let found = may_bring_rows(&ddl, &change, &table(&[Int]), &table(after));
            assert_eq!(found, expected, "{change:?} {query} {after:?}");
        }

        let mut hashed = table(&[Int]);
        hashed.partitioning = Some(Partitioning {
            method: Method::Key,
            expression: String::new(),
            columns: Vec::new(),
            partitions: Vec::new(),
        });
        assert!(may_bring_rows(&Ddl::default(), &exchange(), &hashed, &hashed));
    }

    #[test]
    fn a_dropped_database_ends_its_own_lives_and_a_ddl_that_is_only_text_ends_none() {
        let mut lives = TableLives::default();
        for (id, db) in [(1, "c"), (2, "d"), (3, "dd")] {
            lives.describe(id, (db.into(), "t".into()));
        }
        let life = lives.get(2).unwrap();
        let db = DatabaseDefinition { name: "d".into(), ..DatabaseDefinition::default() };
        let change = Change { before: Some(Definition::Database(db)), ..Change::default() };
        assert_eq!(lives.apply(&Ddl { change: Some(change.into()), ..Ddl::default() }), [life]);
        assert!(lives.get(1).is_some() && lives.get(3).is_some());

        assert!(lives.apply(&Ddl { action: Action::DROP_TABLE, ..Ddl::default() }).is_empty());
        assert_eq!(lives.get(1), None);
    }
}
