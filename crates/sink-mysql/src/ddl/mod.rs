//! Brings the target from the source's definition before a DDL to the one after it.
//!
//! ```text
//! before, after ─▶ projection for the target's dialect ─┐
//! what the target has now ───────────────────────────────▶ statements ─▶ the target, read again
//! ```
//!
//! Only what differs between the two definitions is touched, and only if the target does not show it
//! yet. So a DDL can be repeated after a crash, and any part of it can be made by hand.

mod alter;
mod columns;
mod constraints;
mod conversion;
mod converted_rows;
mod dialect;
mod digest;
mod indexes;
mod ledger;
mod objects;
mod order;
mod partition_rows;
mod partitions;
mod projection;
mod session;
mod text;
mod values;
mod zones;

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{Change, Definition, Occasion};
use spanfeed_schema::{Action, Ddl};

use self::converted_rows::ConvertedRowWrites;
pub(crate) use self::ledger::Ledger;
use self::session::Session;
use crate::compare;

async fn carry_out(session: &mut Session<'_>, ddl: &Ddl, change: &Change) -> Result<()> {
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
    match (&ddl.result, object) {
        (Some(result), Definition::Table(table)) if !table.is_temporary => {
            compare::check(result, &session.existing(table).await?)?;
            match &change.converted_rows {
                Some(converted_rows) => {
                    ConvertedRowWrites::after(session, converted_rows, result)
                        .await?
                        .apply(session)
                        .await
                }
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
