//! Creates, renames and drops databases, tables, views and sequences.

use spanfeed_core::{Error, ErrorKind, Result};
use spanfeed_schema::TableSchema;
use spanfeed_schema::definition::{
    Change, DatabaseDefinition, Definition, Occasion, TableDefinition, ViewDefinition,
};
use spanfeed_schema::sql::{self, create};

use super::constraints::{self, Constraints};
use super::projection;
use super::session::Session;
use crate::compare;
use crate::errors::TABLE_EXISTS;

const NO_SUCH_DATABASE: [u16; 1] = [1049];

/// Its qualified name, as SQL.
pub(super) fn name(object: &Definition) -> String {
    match object.names() {
        (db, "") => sql::name(db),
        (db, name) => sql::qualified(db, name),
    }
}

/// What it is, if the target has no such things. None of them has rows.
pub(super) fn kind_lacking(object: &Definition, session: &Session<'_>) -> Option<&'static str> {
    match object {
        _ if session.dialect.is_tidb() => None,
        Definition::Sequence(_) => Some("sequence"),
        Definition::Table(table) if table.is_temporary => Some("temporary table"),
        _ => None,
    }
}

/// Creates it, or gives anything but a table its new definition.
pub(super) async fn put(
    session: &mut Session<'_>,
    object: &Definition,
    change: &Change,
) -> Result<()> {
    match object {
        Definition::Database(db) => put_database(session, db).await,
        Definition::Table(table) => create_table(session, table, change.occasion).await,
        Definition::View(view) => match put_view(session, view).await {
            // It may be broken on the source too, or read a table that the feed leaves out.
            Err(error)
                if change.occasion == Occasion::Copy && error.kind() != ErrorKind::Unavailable =>
            {
                tracing::warn!(%error, "the target goes without the view {}", name(object));
                Ok(())
            }
            outcome => outcome,
        },
        Definition::Sequence(sequence) => {
            enter_database(session, &sequence.db).await?;
            session.run(&create::sequence(sequence)).await?;
            if change.before.is_none() {
                return Ok(());
            }
            let options = create::sequence_options(sequence);
            session.run(&format!("ALTER SEQUENCE {} {options}", name(object))).await
        }
    }
}

pub(super) async fn drop(session: &mut Session<'_>, object: &Definition) -> Result<()> {
    let kind = match object {
        Definition::Database(_) => "DATABASE",
        Definition::Table(_) => "TABLE",
        Definition::View(_) => "VIEW",
        Definition::Sequence(_) => "SEQUENCE",
    };
    session.run(&format!("DROP {kind} IF EXISTS {}", name(object))).await
}

pub(super) async fn rename(
    session: &mut Session<'_>,
    before: &Definition,
    after: &Definition,
) -> Result<()> {
    let old = name(before);
    let new = name(after);
    let statement = format!("RENAME TABLE {old} TO {new}");
    match (exists(session, before).await?, exists(session, after).await?, after) {
        (false, true, _) => Ok(()),
        // The target takes the two for one name.
        (true, true, _) if sql::same_name(&old, &new) => {
            session.run_unless(&TABLE_EXISTS, &statement).await.map(|_| ())
        }
        // MySQL moves no view to another database.
        (true, _, Definition::View(view))
            if before.names().0 != view.db && !session.dialect.is_tidb() =>
        {
            put_view(session, view).await?;
            drop(session, before).await
        }
        (true, true, _) => Err(Error::invalid(format!(
            "the target has both {old} and {new}; move {new} out of the way and start again, or \
             skip the DDL if it was made by hand"
        ))),
        (true, false, _) => {
            enter_database(session, after.names().0).await?;
            if let (Definition::Table(before), Definition::Table(after)) = (before, after) {
                constraints::make_room(session, before, after).await?;
            }
            session.run(&statement).await
        }
        (false, false, Definition::Table(table)) if !table.is_temporary => {
            Err(session.server.no_table(&old))
        }
        (false, false, _) => {
            put(session, after, &Change { occasion: Occasion::Copy, ..Change::default() }).await
        }
    }
}

async fn put_database(session: &mut Session<'_>, db: &DatabaseDefinition) -> Result<()> {
    let collation = projection::collation(&db.collation, &session.dialect);
    let db = DatabaseDefinition { collation, ..db.clone() };
    let query = format!(
        "SELECT default_collation_name FROM information_schema.schemata WHERE schema_name = {}",
        sql::string(&db.name)
    );
    match session.rows::<String>(&query).await?.first() {
        None => session.run(&create::database(&db)).await,
        Some(found)
            if db.collation.is_empty() || found.replace("utf8mb3", "utf8") == db.collation =>
        {
            Ok(())
        }
        Some(_) => {
            let defaults = create::charset(&db.charset, &db.collation);
            session.run(&format!("ALTER DATABASE {}{defaults}", sql::name(&db.name))).await
        }
    }
}

/// Empties a table that can take the source's rows, and so keeps what its owner has added. Any other is
/// dropped, to be made again.
pub(super) async fn empty_or_drop(
    session: &mut Session<'_>,
    source: &TableDefinition,
    schema: &TableSchema,
) -> Result<()> {
    let Some(target) = session.table(&source.db, &source.name).await? else { return Ok(()) };
    let verb = if compare::differences(schema, &target).is_empty() { "TRUNCATE" } else { "DROP" };
    session.run(&format!("{verb} TABLE {source}")).await
}

/// One that is there already stays as its owner made it.
async fn create_table(
    session: &mut Session<'_>,
    source: &TableDefinition,
    occasion: Occasion,
) -> Result<()> {
    if session.table(&source.db, &source.name).await?.is_some() {
        if occasion == Occasion::Statement && session.has_row(&source.to_string()).await? {
            return Err(Error::invalid(format!(
                "the source's new table {source} is empty, and the target has one of that name with \
                 rows; drop, rename or empty it, and start again"
            )));
        }
        if occasion == Occasion::Joined && session.has_row(&source.to_string()).await? {
            return Err(Error::invalid(format!(
                "table {source} joins the feed, and the target has one of that name with rows; drop, \
                 rename or empty it, and start again. Or resync it, which deletes those rows"
            )));
        }
        return Ok(());
    }
    let mut projection = session.project(source).await?;
    let table = &mut projection.table;
    if !table.foreign_keys.is_empty() || !table.checks.is_empty() {
        let mut constraints = Constraints::read(session, table).await?;
        for key in &mut table.foreign_keys {
            key.name = constraints.claim(&key.name);
        }
        for check in &mut table.checks {
            check.name = constraints.claim(&check.name);
        }
    }
    enter_database(session, &table.db).await?;
    session.run(&create::table(table)).await?;
    warn_of_lacks(source, &projection.lacks);
    Ok(())
}

pub(super) fn warn_of_lacks(table: &TableDefinition, lacks: &[String]) {
    if !lacks.is_empty() {
        tracing::warn!("the target's table {table} goes without {}", lacks.join(", "));
    }
}

async fn put_view(session: &mut Session<'_>, view: &ViewDefinition) -> Result<()> {
    if view.needs_tidb && !session.dialect.is_tidb() {
        let name = sql::qualified(&view.db, &view.name);
        tracing::warn!("the target goes without the view {name}, and what it reads");
        return session.run(&format!("DROP VIEW IF EXISTS {name}")).await;
    }
    enter_database(session, &view.db).await?;
    let mut view = view.clone();
    if !session.dialect.is_tidb() {
        view.select = sql::for_mysql(&view.select);
    }
    session.run(&create::view(&view)).await
}

/// The rules may choose a table whose database was made before the feed, and never in the target.
async fn enter_database(session: &mut Session<'_>, db: &str) -> Result<()> {
    let enter = format!("USE {}", sql::name(db));
    if !session.run_unless(&NO_SUCH_DATABASE, &enter).await? {
        session.run(&format!("CREATE DATABASE IF NOT EXISTS {}", sql::name(db))).await?;
        session.run(&enter).await?;
    }
    Ok(())
}

/// A view whose tables are gone is there too.
async fn exists(session: &mut Session<'_>, object: &Definition) -> Result<bool> {
    let (db, name) = object.names();
    let db = sql::string(db);
    let name = sql::string(name);
    let from =
        format!("information_schema.tables WHERE table_schema = {db} AND table_name = {name}");
    session.has_row(&from).await
}
