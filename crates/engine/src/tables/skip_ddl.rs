//! Keeps from a sink the DDL that the user has told it to go on without.
//!
//! This stands behind the redo log, so the log keeps every DDL.

use spanfeed_core::Result;
use spanfeed_schema::{DdlEvent, TableEvent};
use spanfeed_sink::{Inbox, Input, Outbox, Sink, with_stage};

/// `sink`, which takes rows, without any DDL whose commit ts is in `skipped_ts`.
pub fn skip_ddl(sink: Box<dyn Sink>, skipped_ts: &[u64]) -> Box<dyn Sink> {
    if skipped_ts.is_empty() {
        return sink;
    }
    let skipped_ts = skipped_ts.to_vec();
    with_stage(sink, move |inbox, outbox| async move { forward(inbox, outbox, &skipped_ts).await })
}

async fn forward(mut inbox: Inbox, outbox: Outbox, skipped_ts: &[u64]) -> Result<()> {
    while let Some(input) = inbox.recv().await {
        match input {
            Input::Table(TableEvent::Ddl(event)) if is_skipped(&event, skipped_ts) => {
                let query = format!("{:?}", event.ddl.query);
                tracing::warn!("skipped the DDL at ts {}: {query:.300}", event.ts);
            }
            input => outbox.send(input),
        }
    }
    Ok(())
}

/// A copy sends no delete for a row that it has yet to reach, so it must not meet older rows.
fn is_skipped(event: &DdlEvent, skipped_ts: &[u64]) -> bool {
    skipped_ts.contains(&event.ts.0) && !event.ddl.begins_copy()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use spanfeed_core::{Budget, Ts};
    use spanfeed_schema::{
        Ddl, DdlEvent, Image, ImageRef, PhysicalTable, RowRef, TableEventBuilder, Value,
    };
    use spanfeed_sink as sink;

    use super::*;

    #[tokio::test]
    async fn every_ddl_of_the_ts_is_skipped_and_its_rows_are_not() {
        let table = Arc::new(PhysicalTable { id: 1, schema: Default::default() });
        let image = Image::from_iter([Value::Null]);
        let row = RowRef {
            key: b"k",
            old: ImageRef::NONE,
            new: image.view(),
            ts: Ts(7),
            start_ts: Ts(1),
        };
        let mut events = TableEventBuilder::default();
        events.push_row(&table, row);
        for (ts, index) in [(7, 0), (7, 1), (8, 0)] {
            events.push_ddl(DdlEvent::new(Ddl::default(), Ts(ts), Ts(1), index));
        }
        let (feed, inbox) = sink::channel(None);
        for event in events.finish(&Budget::default()) {
            feed.send(Input::Table(event));
        }
        drop(feed);

        let (outbox, mut sink) = sink::channel(None);
        forward(inbox, outbox, &[7]).await.unwrap();
        let mut kept = Vec::new();
        while let Some(input) = sink.recv().await {
            kept.push(match input {
                Input::Table(TableEvent::Rows(rows)) => format!("row@{}", rows[0].ts()),
                Input::Table(TableEvent::Ddl(event)) => format!("ddl@{}", event.ts),
                other => panic!("{other:?}"),
            });
        }
        assert_eq!(kept, ["row@7", "ddl@8"]);
    }
}
