//! `blackhole://?protocol=...`: encodes rows and sends them nowhere, to show what a format costs.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::future::BoxFuture;
use spanfeed_codec::Messages;
use spanfeed_codec::rows::{Extent, Form, now_ms};
use spanfeed_core::metrics::Sent;
use spanfeed_core::{KEPT_BUFFER_BYTES_MAX, Result, Uri};
use spanfeed_schema::{PhysicalTable, Row, RowValues, TableEvent};
use spanfeed_sink::{Capabilities, Inbox, Input, Sink};

use super::{RowSettings, TableConfig};
use crate::KafkaConfig;

struct Discarding {
    settings: RowSettings,
    forms: HashMap<i64, (Arc<PhysicalTable>, Form)>,
    messages: Messages,
    sent: Sent,
}

pub fn open_discarding(
    uri: &Uri,
    config: &KafkaConfig,
    tables: &TableConfig,
    sent: Sent,
) -> Result<Box<dyn Sink>> {
    let settings = RowSettings::read(uri, &config.merged(uri)?, tables)?;
    Ok(Box::new(Discarding {
        settings,
        forms: HashMap::default(),
        messages: Messages::default(),
        sent,
    }))
}

impl Sink for Discarding {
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
                            self.forms.remove(&id);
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

impl Discarding {
    fn encode(&mut self, rows: &[Row]) -> Result<()> {
        let now_ms = now_ms();
        let mut values = RowValues::default();
        self.messages.clear();
        for row in rows {
            let table = row.table();
            if !self.forms.get(&table.id).is_some_and(|(present, _)| Arc::ptr_eq(present, table)) {
                let columns = self.settings.route(&table.schema)?.columns;
                let form =
                    Form::new(&self.settings.format, table.schema.clone(), table.id, columns);
                self.forms.insert(table.id, (table.clone(), form));
            }
            let (_, form) = &self.forms[&table.id];
            values.read(row.view());
            form.write(&values, Extent::Whole, now_ms, &mut self.messages)?;
        }
        self.sent.add(self.messages.len(), self.messages.bytes(), Duration::ZERO);
        if self.messages.capacity_bytes() > KEPT_BUFFER_BYTES_MAX {
            self.messages = Messages::default();
        }
        Ok(())
    }
}
