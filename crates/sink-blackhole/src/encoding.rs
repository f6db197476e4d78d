//! `blackhole://?protocol=...`: encodes rows and sends them nowhere, to show what a format costs.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::future::BoxFuture;
use spanfeed_codec::Messages;
use spanfeed_codec::rows::{Extent, TableEncoder, now_ms};
use spanfeed_core::metrics::Sent;
use spanfeed_core::{KEPT_BUFFER_BYTES_MAX, Mode, Result};
use spanfeed_messages::{Dialect, RowSettings};
use spanfeed_schema::{PhysicalTable, Row, RowValues, TableEvent};
use spanfeed_sink::{Capabilities, Inbox, Input, Options, Sink};

const DIALECT: Dialect = Dialect { name: "blackhole", tables: &[], size_setting: "size limit" };

struct EncodingSink {
    settings: RowSettings,
    /// By physical table id.
    encoders: HashMap<i64, (Arc<PhysicalTable>, Box<dyn TableEncoder>)>,
    messages: Messages,
    sent: Sent,
}

/// `None` unless the feed has rows, and the URI a protocol.
pub(crate) fn open_encoding(options: &Options, sent: Sent) -> Result<Option<Box<dyn Sink>>> {
    if options.uri.get("protocol").is_none() || options.mode != Mode::Table {
        return Ok(None);
    }
    Ok(Some(Box::new(EncodingSink {
        settings: RowSettings::read(DIALECT, options)?,
        encoders: HashMap::default(),
        messages: Messages::default(),
        sent,
    })))
}

impl Sink for EncodingSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn run(mut self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            while let Some(input) = inbox.recv().await {
                match input {
                    Input::Table(TableEvent::Rows(rows)) => self.encode(&rows)?,
                    Input::Table(TableEvent::Dropped(ids)) => {
                        for id in ids {
                            self.encoders.remove(&id);
                        }
                    }
                    Input::Barrier(barrier) => barrier.confirm(),
                    _ => {}
                }
            }
            Ok(())
        })
    }
}

impl EncodingSink {
    fn encode(&mut self, rows: &[Row]) -> Result<()> {
        let now_ms = now_ms();
        let mut values = RowValues::default();
        self.messages.clear();
        for row in rows {
            let table = row.table();
            let encoder = match self.encoders.get(&table.id) {
                Some((known, encoder)) if Arc::ptr_eq(known, table) => encoder,
                _ => {
                    let encoder = self.settings.table_encoder(table)?;
                    self.encoders.insert(table.id, (table.clone(), encoder));
                    &self.encoders[&table.id].1
                }
            };
            values.read(row.view());
            encoder.write(&values, Extent::Whole, now_ms, &mut self.messages)?;
        }
        self.sent.add(self.messages.len(), self.messages.bytes(), Duration::ZERO);
        if self.messages.capacity_bytes() > KEPT_BUFFER_BYTES_MAX {
            self.messages = Messages::default();
        }
        Ok(())
    }
}
