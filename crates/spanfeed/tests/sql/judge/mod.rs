//! Compares a target with the source, through SQL alone and with none of the product's code.

mod definition;
mod projection;
mod snapshot;
mod tests;

use std::collections::BTreeSet;

use spanfeed_testkit::sql::{Endpoint, Session, mysql_target, quoted, tidb_target};

pub use self::snapshot::Snapshot;
use self::snapshot::{Kind, Object};

/// With these, a session takes zero dates, and drops a parent table before its child.
pub const JUDGE_SETTINGS: &str = "SET foreign_key_checks = OFF, sql_mode = 'ALLOW_INVALID_DATES'";
const LINES_SHOWN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Mysql,
    Tidb,
}

impl Target {
    pub async fn endpoint(self) -> Endpoint {
        match self {
            Self::Mysql => mysql_target().await,
            Self::Tidb => tidb_target().await,
        }
    }

    pub async fn session(self) -> Session {
        let mut session = self.endpoint().await.session().await;
        session.query(JUDGE_SETTINGS).await;
        session
    }
}

/// `databases` are in lower case, and stand for any spelling.
pub async fn drop_databases(session: &mut Session, databases: &BTreeSet<String>) {
    for name in snapshot::spellings(session, databases).await {
        session.query(&format!("DROP DATABASE {}", quoted(&name))).await;
    }
}

/// How the target differs from what it should hold, if the source holds `source`.
pub async fn differences(
    source: &Snapshot,
    target: Target,
    databases: &BTreeSet<String>,
) -> Vec<String> {
    let mut session = target.session().await;
    let mut actual = Snapshot::read(&mut session, databases).await;
    let mut expected = source.clone();
    expected.objects.retain(|_, object| projection::is_carried(object, target));
    // MySQL cannot create a view of a table that is gone, so a view that the source cannot read may be missing.
    for (name, object) in &source.objects {
        if object.kind == Kind::BrokenView {
            expected.objects.remove(name);
            actual.objects.remove(name);
        }
    }

    let mut found = Vec::new();
    report(&mut found, "databases", &expected.databases, &actual.databases);
    report(&mut found, "tables", &expected.listing(), &actual.listing());
    for (name, expected) in &expected.objects {
        let Some(actual) = actual.objects.get(name).filter(|it| it.kind == expected.kind) else {
            continue;
        };
        match expected_definition(&mut session, expected, actual, target).await {
            Ok(lines) => report(&mut found, name, &lines, &definition::lines(actual, expected)),
            Err(refusal) => found.push(format!("{name} has no equal in the target: {refusal}")),
        }
        report(&mut found, &format!("rows of {name}"), &expected.rows, &actual.rows);
    }
    found
}

/// Servers spell one definition in different ways. So where the texts differ, the target creates a twin
/// from the source's text, and shows how it spells that.
async fn expected_definition(
    session: &mut Session,
    source: &Object,
    actual: &Object,
    target: Target,
) -> Result<Vec<String>, String> {
    let projected = projection::project(source, target);
    let lines = definition::lines(&projected, source);
    if source.kind != Kind::Table || lines == definition::lines(actual, source) {
        return Ok(lines);
    }
    let scratch = format!("twin_{}", fastrand::u64(..));
    session.query(&format!("CREATE DATABASE {scratch}")).await;
    session.query(&format!("USE {scratch}")).await;
    let create = definition::for_twin(&projected.create);
    let twin = match session.try_query(&create).await {
        Ok(_) => Ok(Object::read(session, &scratch, &source.name, Kind::Table).await),
        Err(refusal) => Err(format!("{refusal}\n{create}")),
    };
    session.query(&format!("DROP DATABASE {scratch}")).await;
    let mut lines = definition::lines(&twin?, source);
    lines.extend(definition::foreign_keys(source));
    Ok(lines)
}

/// Adds the first lines that only one side has. Order does not count, and repeats do.
fn report(found: &mut Vec<String>, subject: &str, expected: &[String], actual: &[String]) {
    let mut missing = Vec::from_iter(expected);
    let mut extra = Vec::new();
    for line in actual {
        match missing.iter().position(|other| *other == line) {
            Some(at) => _ = missing.remove(at),
            None => extra.push(line),
        }
    }
    if missing.is_empty() && extra.is_empty() {
        return;
    }
    found.push(format!(
        "{subject}: {} of {} missing, {} extra",
        missing.len(),
        expected.len(),
        extra.len()
    ));
    found.extend(missing.iter().take(LINES_SHOWN).map(|line| format!("  source: {line:.500}")));
    found.extend(extra.iter().take(LINES_SHOWN).map(|line| format!("  target: {line:.500}")));
}
