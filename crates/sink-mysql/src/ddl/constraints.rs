//! The clauses for foreign keys and checks.
//!
//! TiDB lets two tables give a constraint the same name, and MySQL wants it unique in the database.
//! So a name that is taken gets `$2`, `$3` and so on after it.

use spanfeed_core::Result;
use spanfeed_schema::definition::{Check, ForeignKey, TableDefinition};
use spanfeed_schema::sql::{self, create};

use super::clause::Clause;
use super::dialect::{Dialect, Flavor};
use super::session::Session;

const NAME_CHARACTERS_MAX: usize = 64;
const SUFFIX_CHARACTERS_MAX: usize = 6;
/// MySQL renames `t_chk_1` and `t_ibfk_1` together with their table `t`.
const GENERATED_MARKS: [&str; 2] = ["_chk_", "_ibfk_"];

/// The names in the target.
#[derive(Default)]
pub(super) struct Constraints {
    table: String,
    foreign_keys: Vec<String>,
    checks: Vec<String>,
    /// By the database's other tables.
    taken: Vec<String>,
}

impl Constraints {
    pub async fn read(session: &mut Session<'_>, table: &TableDefinition) -> Result<Self> {
        let db = sql::string(&table.db);
        let mut query = format!(
            "SELECT table_name, constraint_name, constraint_type = 'CHECK' \
             FROM information_schema.table_constraints \
             WHERE table_schema = {db} AND constraint_type IN ('FOREIGN KEY', 'CHECK')"
        );
        let is_tidb = session.dialect.is_tidb();
        if is_tidb && session.dialect.has_checks {
            query += &format!(
                " UNION SELECT table_name, constraint_name, 1 \
                 FROM information_schema.tidb_check_constraints WHERE constraint_schema = {db}"
            );
        }
        let mut constraints = Self { table: table.name.clone(), ..Self::default() };
        for (owner, name, is_check) in session.rows::<(String, String, bool)>(&query).await? {
            match (sql::same_name(&owner, &table.name), is_check) {
                (true, true) => constraints.checks.push(name),
                (true, false) => constraints.foreign_keys.push(name),
                (false, false) if is_tidb => {}
                (false, _) => constraints.taken.push(name),
            }
        }
        Ok(constraints)
    }

    /// The name to give a new constraint.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = 1;
        while self.taken.iter().any(|taken| sql::same_name(taken, &name)) {
            number += 1;
            name = format!("{}${number}", stem(wanted));
        }
        self.taken.push(name.clone());
        name
    }

    pub fn drops(
        &self,
        before: &TableDefinition,
        after: &TableDefinition,
        dialect: &Dialect,
    ) -> Vec<Clause> {
        let keys =
            missing_keys(before, after).filter_map(|it| self.find(&self.foreign_keys, &it.name));
        let keys = keys.map(|name| format!("DROP FOREIGN KEY {}", sql::name(name)));
        let word = check_word(dialect);
        let checks =
            missing_checks(before, after).filter_map(|it| self.find(&self.checks, &it.name));
        let checks = checks.map(|name| format!("DROP {word} {}", sql::name(name)));
        keys.chain(checks).map(Clause::visible).collect()
    }

    pub fn additions(&mut self, before: &TableDefinition, after: &TableDefinition) -> Vec<Clause> {
        let mut clauses = Vec::new();
        for key in missing_keys(after, before) {
            if self.find(&self.foreign_keys, &key.name).is_none() {
                let key = ForeignKey { name: self.claim(&key.name), ..key.clone() };
                clauses.push(Clause::visible(format!("ADD {}", create::foreign_key(&key))));
            }
        }
        for check in after.checks.iter().filter(|check| !before.checks.contains(check)) {
            clauses.push(match self.find(&self.checks, &check.name) {
                None => {
                    let check = Check { name: self.claim(&check.name), ..check.clone() };
                    Clause::visible(format!("ADD {}", create::check(&check)))
                }
                Some(name) if before.checks.iter().any(|old| old.name == check.name) => {
                    let not = if check.is_enforced { "" } else { "NOT " };
                    Clause::unseen(format!("ALTER CHECK {} {not}ENFORCED", sql::name(name)))
                }
                Some(_) => continue,
            });
        }
        clauses
    }

    /// What the target calls the constraint that the source calls `wanted`.
    fn find<'a>(&self, names: &'a [String], wanted: &str) -> Option<&'a String> {
        let is_numbered = |name: &&String| sql::same_name(unnumbered(name), stem(wanted));
        let is_renamed = |name: &&String| {
            GENERATED_MARKS.iter().any(|mark| {
                let number = wanted.rsplit_once(mark).map(|(_, number)| number);
                number.is_some_and(|number| **name == format!("{}{mark}{number}", self.table))
            })
        };
        (names.iter().find(|name| sql::same_name(name, wanted)))
            .or_else(|| names.iter().find(is_numbered))
            .or_else(|| names.iter().find(is_renamed))
    }
}

/// Gives new names to those of a table's constraints that could not move into `after`'s database.
pub(super) async fn make_room(
    session: &mut Session<'_>,
    before: &TableDefinition,
    after: &TableDefinition,
) -> Result<()> {
    if session.dialect.is_tidb() || before.db == after.db {
        return Ok(());
    }
    let mut here = Constraints::read(session, before).await?;
    let there = Constraints::read(session, after).await?.taken;
    let is_taken = |name: &&String| there.iter().any(|it| sql::same_name(it, name));
    let keys = here.foreign_keys.iter().filter(is_taken).map(|name| ("FOREIGN KEY", name.clone()));
    let checks = here
        .checks
        .iter()
        .filter(is_taken)
        .map(|name| (check_word(&session.dialect), name.clone()));
    let clashing = Vec::from_iter(keys.chain(checks));
    here.taken.extend(there.iter().chain(&here.foreign_keys).chain(&here.checks).cloned());

    let shown = session.rows::<(String, String)>(&format!("SHOW CREATE TABLE {before}")).await?;
    for (kind, name) in clashing {
        let start = format!("  CONSTRAINT {} ", sql::name(&name));
        let mut lines = shown.iter().flat_map(|(_, text)| text.lines());
        let Some(rest) = lines.find_map(|line| line.strip_prefix(&start)) else { continue };
        let old = sql::name(&name);
        let new = sql::name(&here.claim(unnumbered(&name)));
        let rest = rest.trim_end_matches(',');
        session
            .run(&format!("ALTER TABLE {before} DROP {kind} {old}, ADD CONSTRAINT {new} {rest}"))
            .await?;
    }
    Ok(())
}

/// Whether the two have other constraints.
pub(super) fn differ(before: &TableDefinition, after: &TableDefinition) -> bool {
    before.checks != after.checks
        || missing_keys(before, after).chain(missing_keys(after, before)).next().is_some()
}

/// Those of `table` that `other` lacks. The names inside a key follow renames by themselves.
fn missing_keys<'a>(
    table: &'a TableDefinition,
    other: &'a TableDefinition,
) -> impl Iterator<Item = &'a ForeignKey> {
    let is_kept = |key: &ForeignKey| other.foreign_keys.iter().any(|it| it.name == key.name);
    table.foreign_keys.iter().filter(move |key| !is_kept(key))
}

fn missing_checks<'a>(
    table: &'a TableDefinition,
    other: &'a TableDefinition,
) -> impl Iterator<Item = &'a Check> {
    table.checks.iter().filter(|check| !other.checks.iter().any(|it| it.name == check.name))
}

/// What follows `DROP` for a check.
fn check_word(dialect: &Dialect) -> &'static str {
    if dialect.flavor == Flavor::Mariadb { "CONSTRAINT" } else { "CHECK" }
}

fn unnumbered(name: &str) -> &str {
    let parts = name.rsplit_once('$').filter(|(_, number)| number.parse::<u32>().is_ok());
    parts.map_or(name, |(start, _)| start)
}

/// As much of a name as leaves room for a number.
fn stem(name: &str) -> &str {
    let end = name.char_indices().nth(NAME_CHARACTERS_MAX - SUFFIX_CHARACTERS_MAX);
    end.map_or(name, |(at, _)| &name[..at])
}
