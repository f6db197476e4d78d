//! What a feed, a restore and `verify` ask of a target.

use async_trait::async_trait;
use bytes::Bytes;
use spanfeed_core::{Clock, Filter, Mode, Progress, Result, Span, identity};
use spanfeed_sink::{
    Context, Delivery, Destination, DirectWriter, KeyStore, Schemas, Sink, SnapshotPair,
    SourceCluster, Store,
};
use spanfeed_tikv::Client;

use crate::existing;
use crate::target::Target;
use crate::txn::{TxnWriter, applied_ts};
use crate::writer::RawWriter;

#[async_trait]
impl Destination for Target {
    fn check_local_files(&self) -> Result<()> {
        Ok(())
    }

    async fn refuse_source(&self, source: &dyn SourceCluster) -> Result<()> {
        self.refuse_overlap(source.client())
    }

    async fn id(&self) -> Result<Option<String>> {
        let cluster_id = self.client.pd().cluster_id();
        Ok(Some(format!("cluster {cluster_id} keyspace {}", self.client.keyspace().id())))
    }

    fn check_tables(&self, _: &mut Schemas<'_>) -> Result<()> {
        Ok(())
    }

    fn store(&self) -> Store<'_> {
        Store::Keys(self)
    }

    /// The applied-ts record is under the feed's own id, so a new feed has none.
    async fn probe(&self, _: &Context) -> Result<Option<Progress>> {
        Ok(None)
    }

    /// A cluster always has an id, and the client talks to no other.
    async fn bind(&self, _: &mut identity::Target) -> Result<()> {
        Ok(())
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        if self.client.keyspace().mode() == Mode::Txn {
            let writer = TxnWriter::open(self.clone(), context).await;
            return Ok(Box::new(writer.map_err(|error| error.context("target"))?));
        }
        let clock = match &context.clock {
            Some(clock) => clock.clone(),
            None => self.client.pd().clock().await?,
        };
        Ok(Box::new(RawWriter::new(self.clone(), clock, context)))
    }
}

#[async_trait]
impl KeyStore for Target {
    fn client(&self) -> &Client {
        &self.client
    }

    async fn first_key(&self, span: &Span, filter: &Filter) -> Result<Option<Bytes>> {
        existing::first_key(&self.client, span, filter).await
    }

    async fn delete_extra(
        &self,
        source: &Client,
        span: &Span,
        filter: &Filter,
        interrupted: bool,
    ) -> Result<()> {
        let mut writer = self.writer(None).await?;
        if interrupted {
            tokio::time::sleep(writer.late_writes).await;
        }
        existing::delete_extra(source, &self.client, &mut writer, span, filter).await
    }

    fn has_other_writers(&self) -> bool {
        self.two_way
    }

    /// The other direction's keys are in step with another record.
    fn pairs_snapshots(&self) -> bool {
        self.atomic && !self.two_way
    }

    async fn snapshot_pair(&self, span: &Span) -> Result<Option<SnapshotPair>> {
        let pair = applied_ts::snapshot_pair(&self.client, span).await;
        pair.map_err(|error| error.context("target"))
    }

    async fn writer(&self, clock: Option<Clock>) -> Result<DirectWriter> {
        let keyspace = self.client.keyspace();
        let budget_bytes = DirectWriter::BUDGET_BYTES;
        let context =
            Context::standalone("direct", Span::all(), keyspace, Delivery::Eager, budget_bytes);
        Ok(DirectWriter::start(self.open(&Context { clock, ..context }).await?))
    }
}
