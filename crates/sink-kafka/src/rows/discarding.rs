//! `blackhole://?protocol=...`: encodes rows and sends them nowhere, to show what a format costs.

use std::time::Duration;

use foldhash::HashMap;
use futures::future::BoxFuture;
use spanfeed_codec::Messages;
use spanfeed_codec::rows::{Extent, Form, now_ms};
use spanfeed_core::metrics::Sent;
use spanfeed_core::{Change, KEPT_BUFFER_BYTES_MAX, Result, Uri};
use spanfeed_schema::TableSchema;
use spanfeed_sink::{Capabilities, Inbox, Input, Sink};
use spanfeed_tidb::stream::{Entry, Row, no_heading};

use super::{RowSettings, TableConfig};
use crate::KafkaConfig;

struct Discarding {
    settings: RowSettings,
    forms: HashMap<i64, Form>,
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
                    Input::Begin(_) => {}
                    Input::Changes(changes) => self.encode(&changes)?,
                    Input::Barrier(barrier) => barrier.confirm(),
                }
            }
            Ok(())
        })
    }
}

impl Discarding {
    fn encode(&mut self, changes: &[Change]) -> Result<()> {
        let (mut row, now_ms) = (Row::default(), now_ms());
        self.messages.clear();
        for change in changes {
            match Entry::of(change.key()) {
                Entry::Heading(id) => {
                    let Some(table) = TableSchema::from_heading(change.value())? else {
                        self.forms.remove(&id);
                        continue;
                    };
                    let columns = self.settings.route(&table)?.columns;
                    self.forms.insert(id, Form::new(&self.settings.format, table, id, columns));
                }
                Entry::Row(id) => {
                    let form = self.forms.get(&id).ok_or_else(|| no_heading(id))?;
                    row.read(change.view(), &form.table)?;
                    form.write(&row, Extent::Whole, now_ms, &mut self.messages)?;
                }
                Entry::Ddl(_) => {}
            }
        }
        self.sent.add(self.messages.len(), self.messages.bytes(), Duration::ZERO);
        if self.messages.capacity_bytes() > KEPT_BUFFER_BYTES_MAX {
            self.messages = Messages::default();
        }
        Ok(())
    }
}
