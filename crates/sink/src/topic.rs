//! Reading a sink's messages back, for `spanfeed consume`.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::LocalBoxFuture;
use spanfeed_core::{Budget, Mode, Result, Ts, Uri};
use spanfeed_schema::{Ddl, ImageRef, RowId, TableSchema, Zone};

use crate::barrier::Receipt;
use crate::writer::{Capabilities, Outbox};

pub trait TopicReader {
    /// Checks `uri`, and reaches nothing. `mode` is that of the feed that wrote the topic.
    fn topic(&self, uri: &Uri, tls: &TlsFiles, mode: Mode) -> Result<Box<dyn Topic>>;
}

/// For TLS to the brokers, unless the URI names other files.
pub struct TlsFiles {
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

/// A topic that has yet to be reached.
#[async_trait(?Send)]
pub trait Topic {
    fn name(&self) -> &str;

    async fn open_keys(self: Box<Self>, options: ConsumerOptions) -> Result<Box<dyn KeyConsumer>>;

    /// `zone` is that of the feed that wrote the topic.
    async fn open_rows(
        self: Box<Self>,
        options: ConsumerOptions,
        zone: Zone,
    ) -> Result<Box<dyn RowConsumer>>;
}

pub struct ConsumerOptions {
    /// How long the topic may take to appear.
    pub wait_topic: Duration,
    /// For a URI that names no group.
    pub default_group: String,
    /// A partition without a committed offset may start after records that the brokers have deleted.
    pub target_has_data: bool,
}

#[async_trait(?Send)]
pub trait KeyConsumer {
    fn group(&self) -> &str;

    /// Gives each change to `outbox` until `stop` completes, and commits an offset only once a
    /// barrier behind it is confirmed. The changes and the client's queue count against `budget`.
    async fn run(
        self: Box<Self>,
        outbox: Outbox,
        capabilities: &Capabilities,
        budget: Budget,
        stop: LocalBoxFuture<'static, ()>,
    ) -> Result<()>;
}

#[async_trait(?Send)]
pub trait RowConsumer {
    fn group(&self) -> &str;

    /// Runs until it fails. Whenever it is dropped, the next run goes on where it should. The
    /// target is known to have all up to `applied`, whatever the group's offsets say.
    async fn run(self: Box<Self>, collector: &mut dyn RowCollector, applied: Ts) -> Result<()>;
}

/// Takes rows and DDL as the partitions give them, and puts them in order for a sink.
pub trait RowCollector {
    /// Wait for room in it before adding more.
    fn budget(&self) -> &Budget;

    /// A change with an `id` may come again.
    fn add_row(
        &mut self,
        table: &TableSchema,
        id: Option<RowId>,
        ts: Ts,
        old: ImageRef<'_>,
        new: ImageRef<'_>,
    );

    /// Those of one ts must come in their order, and may come again.
    fn add_ddl(&mut self, ts: Ts, ddl: Ddl);

    /// Gives the sink all up to `through`. Nothing at or below it may be added later.
    fn release(&mut self, through: Ts) -> Receipt;
}
