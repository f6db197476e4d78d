//! How the product finds and opens `memory://`.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::identity::Target;
use spanfeed_core::{Error, Fence, Mode, Pins, Progress, Result, Ts};
use spanfeed_schema::TableSchema;
use spanfeed_sink::check::{FeedInfo, Report};
use spanfeed_sink::{
    Connector, Context, Credential, Delivery, Destination, Guarantees, Options, Properties,
    Schemas, Sink, SourceCluster, Store, TableFit, TableStore, TargetKind, TopicReader,
};

use super::server::TableTarget;
use super::sink::{MemorySink, SinkKind};

pub const SCHEME: &str = "memory";

/// There is nothing to connect to, so it is its own destination.
#[derive(Clone)]
pub struct MemoryConnector {
    pub target: TableTarget,
    pub sink: SinkKind,
}

#[async_trait]
impl Connector for MemoryConnector {
    fn schemes(&self) -> &'static [&'static str] {
        &[SCHEME]
    }

    fn credentials(&self) -> &'static [Credential] {
        &[]
    }

    fn properties(&self, options: &Options) -> Properties {
        Properties {
            kind: TargetKind::Database,
            target: Ok(Target { name: SCHEME.into(), address: String::new(), id: None }),
            directory_hosts: Vec::new(),
            supports_mode: options.mode == Mode::Table,
            raw_delivery: Delivery::Ordered,
            needs_single_span: false,
            keeps_updates: false,
            shares_destination: false,
            opts: &[],
            error_code: "ErrSinkURIInvalid",
        }
    }

    fn validate(&self, options: &Options, _: Delivery) -> Result<Guarantees> {
        match options.mode {
            Mode::Table => Ok(Guarantees::AT_LEAST_ONCE),
            Mode::Raw | Mode::Txn => Err(options.uri.error("it takes only tables")),
        }
    }

    async fn connect(&self, _: &Options, _: Option<Fence>) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(self.clone()))
    }

    async fn check(
        &self,
        _: &Options,
        _: &FeedInfo<'_>,
        _: &Report,
    ) -> Option<Arc<dyn Destination>> {
        Some(Arc::new(self.clone()))
    }

    async fn accept_new_target(&self, _: &dyn Pins) -> Result<()> {
        Ok(())
    }

    fn topic_reader(&self) -> Option<&dyn TopicReader> {
        None
    }
}

#[async_trait]
impl Destination for MemoryConnector {
    fn check_local_files(&self) -> Result<()> {
        Ok(())
    }

    async fn refuse_source(&self, _: &dyn SourceCluster) -> Result<()> {
        Ok(())
    }

    async fn id(&self) -> Result<Option<String>> {
        Ok(Some(SCHEME.into()))
    }

    fn check_tables(&self, _: &mut Schemas<'_>) -> Result<()> {
        Ok(())
    }

    fn store(&self) -> Store<'_> {
        Store::Tables(self)
    }

    async fn probe(&self, _: &Context) -> Result<Option<Progress>> {
        Ok(None)
    }

    async fn bind(&self, _: &mut Target) -> Result<()> {
        Ok(())
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(Box::new(MemorySink::new(self.target.clone(), self.sink, context)))
    }
}

#[async_trait]
impl TableStore for MemoryConnector {
    async fn filled_tables(&self, tables: &[(&str, &str)]) -> Result<Vec<String>> {
        let database = self.target.database();
        let is_filled = |name: &&str| {
            let table = database.tables.get(*name);
            table.is_some_and(|table| table.rows.values().any(|row| row.values.is_some()))
        };
        Ok(tables.iter().map(|(_, name)| *name).filter(is_filled).map(String::from).collect())
    }

    /// Each write to a table leaves its ts there.
    async fn checksums(&self, filled_tables: &[String]) -> Result<Vec<Option<u64>>> {
        let database = self.target.database();
        let checksum = |name| {
            let rows = database.tables.get(name)?.rows.values();
            Some(rows.map(|row| row.ts).fold(0, u64::wrapping_add))
        };
        Ok(filled_tables.iter().map(checksum).collect())
    }

    async fn replay_floor(&self, _: &str) -> Result<Option<Ts>> {
        let (ts, _) = self.target.database().last_ddl;
        Ok((ts > 0).then_some(Ts(ts)))
    }

    fn bind_to(&self, _: &str) {}

    async fn open_table(&self, _: &TableSchema) -> Result<TableFit> {
        Err(Error::invalid("only the simulation's checker reads this target's rows"))
    }
}
