//! Chooses the steps for a DDL that comes with definitions, and checks their result.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{Change, Definition, Occasion};
use spanfeed_schema::{Action, Ddl};

use super::converted_rows::ConvertedRowWrites;
use super::session::Session;
use super::{alter, objects};
use crate::compare;

pub(super) async fn apply(session: &mut Session<'_>, ddl: &Ddl, change: &Change) -> Result<()> {
    let Some(object) = change.after.as_ref().or(change.before.as_ref()) else { return Ok(()) };
    if change.occasion == Occasion::UnseenRows {
        return Err(Error::invalid(format!(
            "it leaves {} with rows that the feed has not carried; load that into the target as it \
             was at this ts, and skip the DDL",
            objects::name(object)
        )));
    }
    if let Some(kind) = objects::kind_lacking(object, session) {
        if change.before.is_none() {
            tracing::warn!("the target goes without the {kind} {}", objects::name(object));
        }
        return Ok(());
    }
    if let (Occasion::Recopy, Some(result), Definition::Table(table)) =
        (change.occasion, &ddl.result, object)
    {
        objects::empty_or_drop(session, table, result).await?;
    }
    match (&change.before, &change.after) {
        (Some(before), None) => return objects::drop(session, before).await,
        (Some(before), Some(after)) if ddl.action == Action::RENAME_TABLE => {
            return objects::rename(session, before, after).await;
        }
        (Some(Definition::Table(before)), Some(Definition::Table(after))) => {
            alter::alter(session, ddl.action, before, after, change).await?
        }
        _ => objects::put(session, object, change).await?,
    }
    if let (Some(result), Definition::Table(table)) = (&ddl.result, object)
        && !table.is_temporary
    {
        compare::check(result, &session.existing(table).await?)?;
        if let Some(converted_rows) = &change.converted_rows {
            let writes = ConvertedRowWrites::after(session, converted_rows, result).await?;
            writes.apply(session).await?;
        }
    }
    Ok(())
}
