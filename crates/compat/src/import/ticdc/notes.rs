//! What an imported changefeed will do otherwise than it did in TiCDC.

use spanfeed_api::Failure;
use spanfeed_capture::Source;
use spanfeed_core::{Mode, Ts, excerpt};
use spanfeed_engine::ddl_under_way;
use spanfeed_feed::{ChosenTables, FeedSpec};
use spanfeed_node::admin::{self, Admin, Result};
use spanfeed_sink::TargetKind;

use crate::import::Imported;

pub fn of_settings(spec: &FeedSpec) -> Vec<String> {
    let mut notes = Vec::new();
    match &spec.properties.kind {
        TargetKind::Database => notes.push(
            "each table in the target is checked against the source's definition, and its rows are \
             compared in the background"
                .into(),
        ),
        TargetKind::Messages { protocol } => {
            let zone = &spec.options.zone;
            notes.push(match zone.id() {
                Ok(name) if !spec.lacks_zone() => {
                    format!("TIMESTAMP values are shown in {name}; if TiCDC had another --tz, give that")
                }
                _ => "TIMESTAMP values are shown in the first node's zone; give TiCDC's --tz".into(),
            });
            if ["debezium", "avro"].contains(&&**protocol) {
                notes.push(format!(
                    "a value that {protocol} would change stops the feed, and the error names the \
                     parameter that lets it pass"
                ));
            }
        }
        TargetKind::RedoLog | TargetKind::Nothing => {}
    }
    if spec.redo_log.is_some() {
        notes.push("the redo log starts anew at the checkpoint, in a folder of its own".into());
    }
    let Some(tables) = &spec.selection.file.tables else { return notes };
    if tables.is_forced {
        notes.push(
            "rows without a key that TiCDC sent past its checkpoint come a second time; `changefeed \
             resync --table` mends such a table"
                .into(),
        );
    }
    if tables.selection.filters_by_value() {
        notes.push("an update that crosses a filter by value becomes a delete or an insert".into());
        notes.push(
            "filters by value compare text by its column's collation, and keep a quotient's \
             fraction, as the source does; TiCDC compared bytes, and could round a quotient"
                .into(),
        );
    }
    notes
}

/// Refuses a checkpoint from which the two would disagree on a DDL, and adds the tables that stay
/// left out to the notes.
pub async fn look_at_source(admin: &Admin, imported: &mut Imported, checkpoint: Ts) -> Result<()> {
    let source = Source::open_unchecked(admin.pd().clone(), Mode::Table, None).await?;
    let spec = admin::validate(&admin.connectors, &imported.feed)?;
    let Some(settings) = &spec.selection.file.tables else { return Ok(()) };
    // TiCDC sends a DDL when its job ends, and we when clients first saw it.
    if let Some(statement) = ddl_under_way(&source.client, &settings.selection, checkpoint).await? {
        return Err(Failure::refused(
            "",
            format_args!(
                "its checkpoint lies inside the DDL {:?}, which neither program would send; resume it \
                 in TiCDC, and pause it again once that has ended",
                excerpt(&statement)
            ),
        ));
    }
    imported.notes.extend(ChosenTables::read(&source, settings, checkpoint).await?.left_out());
    Ok(())
}
