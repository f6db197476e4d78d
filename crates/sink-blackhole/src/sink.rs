//! The writer of one span.

use std::time::Duration;

use futures::future::BoxFuture;
use spanfeed_core::metrics::Sent;
use spanfeed_core::{Change, Result};
use spanfeed_schema::TableEvent;
use spanfeed_sink::{Capabilities, Context, Inbox, Input, Sink};

use crate::encoder::RowEncoder;
use crate::settings::Settings;

pub(crate) struct BlackholeSink {
    encoder: Option<RowEncoder>,
    sent: Sent,
}

impl Sink for BlackholeSink {
    /// It has no late writes and no position of its own, and asks nothing more of its feed.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn run(mut self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            while let Some(input) = inbox.recv().await {
                match input {
                    Input::Begin(_) => {}
                    Input::Changes(changes) => {
                        self.count(changes.len(), changes.iter().map(Change::size).sum());
                    }
                    Input::Table(event) => self.take_table_event(&event)?,
                    // A sink with a target keeps the barrier until all before it is durable there.
                    Input::Barrier(barrier) => barrier.confirm(),
                }
            }
            Ok(())
        })
    }
}

impl BlackholeSink {
    pub fn new(settings: &Settings, context: &Context) -> Self {
        Self {
            encoder: settings.format.clone().map(RowEncoder::new),
            sent: context.metrics.sent().clone(),
        }
    }

    fn take_table_event(&mut self, event: &TableEvent) -> Result<()> {
        let Some(encoder) = &mut self.encoder else {
            self.count(event.count(), event.size());
            return Ok(());
        };
        match event {
            TableEvent::Rows(rows) => {
                let bytes = encoder.encode(rows)?;
                self.count(rows.len(), bytes);
            }
            TableEvent::Dropped(table_ids) => encoder.forget(table_ids),
            TableEvent::Ddl(_) | TableEvent::Added(_) => {}
        }
        Ok(())
    }

    /// The feed's status and metrics show this.
    fn count(&self, changes: usize, bytes: usize) {
        self.sent.add(changes, bytes, Duration::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use spanfeed_core::{Keyspace, Mode, Span, Ts};
    use spanfeed_schema::{
        Column, ColumnType, Image, ImageRef, PhysicalTable, RowRef, TableEventBuilder, TableSchema,
        Value,
    };
    use spanfeed_sink::{Delivery, Options};

    use super::*;

    /// The changes and the bytes that the sink at `uri` counts for two rows.
    async fn count_two_rows(uri: &str) -> (u64, u64) {
        let settings = Settings::read(&Options::new(uri.parse().unwrap(), Mode::Table)).unwrap();
        let context =
            Context::standalone("test", Span::all(), Keyspace::V1Txn, Delivery::Ordered, 1 << 20);
        let column = Column { name: "n".into(), kind: ColumnType::Int, ..Column::default() };
        let schema = TableSchema { columns: vec![column], ..TableSchema::default() };
        let table = Arc::new(PhysicalTable { id: 1, schema });
        let image = Image::from_iter([Value::Int(7)]);
        let row = RowRef {
            key: b"k",
            old: ImageRef::NONE,
            new: image.view(),
            ts: Ts(2),
            start_ts: Ts(1),
        };
        let mut events = TableEventBuilder::default();
        events.push_row(&table, row);
        events.push_dropped(table.id);
        events.push_row(&table, row);

        let (outbox, inbox) = spanfeed_sink::channel(None);
        for event in events.finish(&context.budget) {
            outbox.send(Input::Table(event));
        }
        let mut receipt = outbox.barrier(Ts(2), Ts(2));
        drop(outbox);
        Box::new(BlackholeSink::new(&settings, &context)).run(inbox).await.unwrap();
        assert!(receipt.confirmed().await);
        assert_eq!(context.budget.used(), 0);
        (context.metrics.sent().changes(), context.metrics.sent().bytes())
    }

    #[tokio::test]
    async fn rows_count_with_the_size_of_their_messages_if_there_is_a_protocol() {
        let (rows, row_bytes) = count_two_rows("blackhole://").await;
        let (messages, message_bytes) = count_two_rows("blackhole://?protocol=canal-json").await;
        assert_eq!([rows, messages], [2, 2]);
        assert!(row_bytes > 0 && message_bytes > row_bytes + 200, "{row_bytes}, {message_bytes}");
    }
}
