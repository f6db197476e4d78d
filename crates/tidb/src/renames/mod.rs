//! The names that tables have in the target: `target-schema` and `target-table` of `[[sink.dispatchers]]`.
//!
//! Rules, filters and the catalog know only the source's names. A schema or a DDL is renamed on its way out.

mod statement;

use spanfeed_core::{Error, Result, excerpt};
use spanfeed_schema::definition::{
    Change, ColumnDefault, DatabaseDefinition, Definition, Occasion, TableDefinition,
};
use spanfeed_schema::sql::{self, create};
use spanfeed_schema::{Action, Ddl, TableSchema};

use crate::Dispatcher;
use crate::rules::Rules;

const SCHEMA: &str = "{schema}";
const TABLE: &str = "{table}";

/// The first rule that matches decides.
#[derive(Clone, Debug, Default)]
pub struct Renames(Vec<Rename>);

#[derive(Clone, Debug)]
struct Rename {
    tables: Rules,
    db: String,
    table: String,
}

impl Renames {
    pub(crate) fn new(dispatchers: &[Dispatcher], case_sensitive: bool) -> Result<Self> {
        let mut renames = Vec::new();
        for rule in dispatchers {
            let db = template("target-schema", &rule.target_schema, SCHEMA)?;
            let table = template("target-table", &rule.target_table, TABLE)?;
            if rule.target_schema.trim().is_empty() && rule.target_table.trim().is_empty() {
                continue;
            }
            let tables =
                Rules::for_tables("sink.dispatchers.matcher", &rule.matcher, case_sensitive)?;
            renames.push(Rename { tables, db, table });
        }
        Ok(Self(renames))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of a table, a view or a sequence. With an empty `table`, that of a database.
    pub fn names(&self, db: &str, table: &str) -> (String, String) {
        if table.is_empty() {
            let rule = self.rule_of_database(db);
            return (rule.map_or(db.into(), |rule| fill(&rule.db, db, "")), String::new());
        }
        match self.0.iter().find(|rule| rule.tables.matches(&[db, table])) {
            Some(rule) => (fill(&rule.db, db, table), fill(&rule.table, db, table)),
            None => (db.into(), table.into()),
        }
    }

    /// Whether the database's name in the target is made from its own. Any other may be shared with
    /// what the feed knows nothing of.
    pub(crate) fn derives_database(&self, db: &str) -> bool {
        self.rule_of_database(db).is_none_or(|rule| rule.db.contains(SCHEMA))
    }

    pub fn rename_schema(&self, schema: &mut TableSchema) {
        let names = self.names(&schema.db, &schema.name);
        if (&names.0, &names.1) != (&schema.db, &schema.name) {
            let db = std::mem::replace(&mut schema.db, names.0);
            let name = std::mem::replace(&mut schema.name, names.1);
            schema.source_name = Some((db, name));
        }
    }

    /// The DDL under the target's names, after the creation of its database if that is a new one.
    pub fn rename_ddl(&self, mut ddl: Ddl) -> Vec<Ddl> {
        if self.is_empty() {
            return vec![ddl];
        }
        let (db, table) = ddl.names_before();
        ddl.source_name = Some((db.into(), table.into()));
        let home = self.names(&ddl.db, "").0;
        let query = statement::rename(&ddl, self);
        (ddl.db, ddl.table) = self.names(&ddl.db, &ddl.table);
        ddl.other = ddl.other.map(|(db, table)| self.names(&db, &table));
        if ddl.action == Action::RENAME_TABLE && ddl.names_before() == (&*ddl.db, &*ddl.table) {
            return Vec::new();
        }
        ddl.query = query;
        if let Some(schema) = &mut ddl.result {
            self.rename_schema(schema);
        }
        let Some(change) = &mut ddl.change else { return vec![ddl] };
        self.rename_change(change);
        match &change.after {
            Some(Definition::View(view)) => ddl.query = create::view(view),
            // Another of the source's databases may have made it.
            Some(Definition::Database(db)) if ddl.action == Action::CREATE_DATABASE => {
                ddl.query = create::database(db);
            }
            _ => {}
        }
        let arrives = change.after.as_ref().is_some_and(|after| {
            change.before.as_ref().is_none_or(|before| before.names().0 != after.names().0)
        });
        if arrives && ddl.db != home {
            return vec![database_creation(&ddl), ddl];
        }
        vec![ddl]
    }

    fn rule_of_database(&self, db: &str) -> Option<&Rename> {
        let is_whole = |rule: &&Rename| !rule.db.contains(TABLE) && rule.tables.matches_all_of(db);
        self.0.iter().find(is_whole)
    }

    fn rename_change(&self, change: &mut Change) {
        for definition in [&mut change.before, &mut change.after].into_iter().flatten() {
            match definition {
                Definition::Database(db) => db.name = self.names(&db.name, "").0,
                Definition::Table(table) => self.rename_table(table),
                // The catalog has renamed the tables of its query.
                Definition::View(view) => (view.db, view.name) = self.names(&view.db, &view.name),
                Definition::Sequence(it) => (it.db, it.name) = self.names(&it.db, &it.name),
            }
        }
        if let Some(exchange) = &mut change.exchange {
            self.rename_table(&mut exchange.plain);
        }
        if let Some(converted) = &mut change.converted_rows {
            self.rename_schema(&mut converted.before);
        }
    }

    fn rename_table(&self, table: &mut TableDefinition) {
        (table.db, table.name) = self.names(&table.db, &table.name);
        for key in &mut table.foreign_keys {
            (key.parent_db, key.parent_table) = self.names(&key.parent_db, &key.parent_table);
        }
        for column in &mut table.columns {
            if let Some(ColumnDefault::Sequence(text)) = &mut column.default {
                *text = sql::respell_tables(text, |db, name| Some(self.names(db, name)));
            }
        }
    }
}

/// It names no collation, so it leaves a database that is there as it is.
fn database_creation(user: &Ddl) -> Ddl {
    let db = DatabaseDefinition { name: user.db.clone(), ..DatabaseDefinition::default() };
    let query = create::database(&db);
    let after = Some(Definition::Database(db));
    Ddl {
        action: Action::CREATE_DATABASE,
        db: user.db.clone(),
        query,
        change: Some(Change { after, occasion: Occasion::Copy, ..Change::default() }.into()),
        is_quiet: user.is_quiet,
        // It goes to the same topic.
        source_name: user.source_name.clone(),
        ..Ddl::default()
    }
}

/// An empty one is `default`.
fn template(setting: &str, text: &str, default: &str) -> Result<String> {
    let text = text.trim();
    if text.replace(SCHEMA, "").replace(TABLE, "").contains(['{', '}', '\0']) {
        return Err(Error::invalid(format!(
            "sink.dispatchers: {setting} {:?} may hold {SCHEMA} and {TABLE}, and no other braces",
            excerpt(text)
        )));
    }
    Ok(if text.is_empty() { default } else { text }.into())
}

/// A name that holds a placeholder stays as it is.
fn fill(template: &str, db: &str, table: &str) -> String {
    Vec::from_iter(template.split(SCHEMA).map(|part| part.replace(TABLE, table))).join(db)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn renames() -> Renames {
        let rules = json!([
            {"matcher": ["*.*"], "topic": "all"},
            {"matcher": ["shop.log"], "target-schema": "logs", "target-table": "{schema}_{table}"},
            {"matcher": ["shop.*"], "target-schema": "{schema}_copy"},
        ]);
        Renames::new(&serde_json::from_value::<Vec<_>>(rules).unwrap(), false).unwrap()
    }

    fn renamed(action: Action, table: &str, query: &str) -> String {
        let ddl = Ddl {
            action,
            db: "shop".into(),
            table: table.into(),
            query: query.into(),
            ..Ddl::default()
        };
        renames().rename_ddl(ddl).remove(0).query
    }

    #[test]
    fn the_first_rule_with_a_target_decides() {
        let names = |db, table| {
            let (db, table) = renames().names(db, table);
            format!("{db}.{table}")
        };
        assert_eq!(names("Shop", "log"), "logs.Shop_log");
        assert_eq!(names("shop", "{schema}"), "shop_copy.{schema}");
        assert_eq!(names("shop", ""), "shop_copy.");
        assert_eq!(names("other", "log"), "other.log");
    }

    #[test]
    fn a_statement_names_the_targets_tables_and_keeps_all_else() {
        let alter = |query: &str| renamed(Action::DROP_COLUMN, "log", query);
        assert_eq!(
            alter("ALTER TABLE LOG ADD log INT COMMENT 'TABLE log' REFERENCES item (id)"),
            "ALTER TABLE `logs`.`shop_log` ADD log INT COMMENT 'TABLE log' REFERENCES `shop_copy`.`item` (id)"
        );
        assert_eq!(
            alter("CREATE INDEX log ON shop.log (a)"),
            "CREATE INDEX log ON `logs`.`shop_log` (a)"
        );
        assert_eq!(alter("TRUNCATE log"), "TRUNCATE `logs`.`shop_log`");
        assert_eq!(
            alter(&format!("CREATE TABLE IF NOT EXISTS log (a INT){}", Ddl::COPY_BEGINS)),
            format!("CREATE TABLE IF NOT EXISTS `logs`.`shop_log` (a INT){}", Ddl::COPY_BEGINS)
        );
        assert_eq!(
            alter("RENAME TABLE shop.a TO log"),
            "RENAME TABLE `shop_copy`.`a` TO `logs`.`shop_log`"
        );
        assert_eq!(
            renamed(Action::DROP_DATABASE, "", "DROP SCHEMA IF EXISTS shop"),
            "DROP SCHEMA IF EXISTS `shop_copy`"
        );
    }
}
