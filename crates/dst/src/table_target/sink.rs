//! Commits rows a few at a time, and passes on whatever it is given: a repeat or a row out of turn
//! is for the checker to find.

use std::time::Duration;

use futures::future::BoxFuture;
use spanfeed_core::metrics::Sent;
use spanfeed_core::{Error, Result, Span};
use spanfeed_schema::{ImageRef, Row, TableEvent};
use spanfeed_sink::{Capabilities, Context, Inbox, Input, Sink};

use super::database::{DdlWrite, RowWrite, Write};
use super::server::TableTarget;

const LATE_WRITES: Duration = Duration::from_secs(3);

/// What the sink claims of itself. No real sink of tables claims either, and the next one may.
#[derive(Clone, Copy, Debug, Default)]
pub struct SinkKind {
    pub ignores_old_values: bool,
    pub has_late_writes: bool,
}

pub struct MemorySink {
    target: TableTarget,
    kind: SinkKind,
    span: Span,
    sent: Sent,
    uncommitted: Vec<Write>,
    /// The target has rolled writes back, so all is ignored until the next `Begin`.
    has_given_up: bool,
}

impl Sink for MemorySink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            ignores_old_values: self.kind.ignores_old_values,
            late_writes: self.kind.has_late_writes.then_some(LATE_WRITES),
            ..Capabilities::default()
        }
    }

    fn run(mut self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            while let Some(input) = inbox.recv().await {
                self.take(input).await?;
            }
            Ok(())
        })
    }
}

impl MemorySink {
    pub fn new(target: TableTarget, kind: SinkKind, context: &Context) -> Self {
        Self {
            target,
            kind,
            span: context.span.clone(),
            sent: context.metrics.sent().clone(),
            uncommitted: Vec::new(),
            has_given_up: false,
        }
    }

    async fn take(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Begin(_) => self.has_given_up = false,
            Input::Changes(_) => return Err(Error::invalid("a sink of tables was given keys")),
            Input::Table(_) if self.has_given_up => {}
            Input::Table(event) => {
                self.add(event);
                if fastrand::bool() {
                    self.commit().await;
                }
            }
            Input::Barrier(barrier) => {
                self.commit().await;
                if self.has_given_up { barrier.refuse() } else { barrier.confirm() }
            }
        }
        Ok(())
    }

    fn add(&mut self, event: TableEvent) {
        match event {
            TableEvent::Rows(rows) => {
                let writes = rows.iter().map(|row| Write::Row(row_write(row, &self.span)));
                self.uncommitted.extend(writes);
            }
            TableEvent::Ddl(event) => {
                let write = DdlWrite { ddl: event.ddl.clone(), ts: event.ts.0, index: event.index };
                self.uncommitted.push(Write::Ddl(write.into()));
            }
            TableEvent::Added(_) | TableEvent::Dropped(_) => {}
        }
    }

    async fn commit(&mut self) {
        let writes = std::mem::take(&mut self.uncommitted);
        let count = writes.len();
        if count == 0 {
            return;
        }
        if self.target.commit(writes).await {
            self.sent.add(count, 0, Duration::ZERO);
        } else {
            self.has_given_up = true;
        }
    }
}

fn row_write(row: &Row, writer_span: &Span) -> RowWrite {
    let schema = &row.table().schema;
    let old = texts(row.view().old);
    let new = texts(row.view().new);
    let image = new.as_ref().or(old.as_ref()).expect("a row has an image");
    RowWrite {
        table_id: row.table().id,
        table: schema.name.clone(),
        columns: schema.columns.iter().map(|column| column.name.clone()).collect(),
        id: image[0].parse().expect("the first column is an integer key"),
        old,
        new,
        ts: row.ts().0,
        writer_span: writer_span.clone(),
    }
}

fn texts(image: ImageRef<'_>) -> Option<Vec<String>> {
    let texts = image.values().map(|value| String::from_utf8_lossy(&value.to_text()).into_owned());
    (!image.is_empty()).then(|| texts.collect())
}
