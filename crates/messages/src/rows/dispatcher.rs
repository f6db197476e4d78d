//! Decides where each row, DDL and watermark goes.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use spanfeed_codec::Messages;
use spanfeed_codec::rows::TableEncoder;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{DdlEvent, PhysicalTable, Row, RowValues, TableAdded, TableSchema};
use spanfeed_sink::Barrier;
use spanfeed_tidb::{Partitioner, RoutingKey};
use tokio::time::Instant;

use super::bootstraps::BootstrapTimer;
use super::encoder::{RoutedRow, RowEncoder};
use super::settings::RowSettings;
use super::topics::Topics;
use crate::intake::{Batch, Dispatcher};
use crate::pipeline::Pipeline;
use crate::registry::{shared_subject, subject_stem};
use crate::sender::Partition;
use crate::transport::Topic;

/// A little under the second between a store's resolved marks, so that each can be passed on.
const WATERMARK_GAP: Duration = Duration::from_millis(900);
/// A look for the tables whose bootstrap is due goes over all of them.
const BOOTSTRAP_CHECK_GAP: Duration = Duration::from_secs(1);

pub struct RowDispatcher<'a> {
    settings: &'a RowSettings,
    topics: Topics<'a>,
    /// What the brokers call a topic's size limit.
    size_setting: &'static str,
    /// By physical table id.
    routes: HashMap<i64, TableRoute>,
    /// The table that last registered its schemas under each subject's stem.
    subjects: HashMap<String, i64>,
    /// How far the feed is, how far consumers have been told, and when they may be told more.
    resolved: Ts,
    announced: Ts,
    next_watermark: Instant,
    next_bootstrap_check: Instant,
}

/// How one table's rows are sent.
struct TableRoute {
    table: Arc<PhysicalTable>,
    topic: Arc<Topic>,
    partitioner: Partitioner,
    encoder: Arc<dyn TableEncoder>,
    /// The encoder's, so that a row need not ask it.
    overhead_bytes: usize,
    bootstrap_timer: BootstrapTimer,
}

impl<'a> RowDispatcher<'a> {
    pub fn new(settings: &'a RowSettings, topics: Topics<'a>, size_setting: &'static str) -> Self {
        Self {
            settings,
            topics,
            size_setting,
            routes: HashMap::default(),
            subjects: HashMap::default(),
            resolved: Ts::ZERO,
            announced: Ts::ZERO,
            next_watermark: Instant::now(),
            next_bootstrap_check: Instant::now(),
        }
    }

    async fn send_rows(
        &mut self,
        rows: Vec<Row>,
        pipeline: &mut Pipeline<RowEncoder>,
    ) -> Result<()> {
        let settings = self.settings;
        for row in rows {
            let table = row.table();
            let route = match self.routes.get_mut(&table.id) {
                Some(route) if Arc::ptr_eq(&route.table, table) => route,
                _ => {
                    self.add_route(table, pipeline).await?;
                    self.routes.get_mut(&table.id).expect("it has just been added")
                }
            };
            route.bootstrap_timer.count_row();
            let (partition, key) = route.place(&row, settings);
            // Escapes and base64 seldom double a row.
            let size_estimate = route.overhead_bytes + 2 * row.size();
            let routed = RoutedRow { row, key, encoder: route.encoder.clone() };
            if pipeline.push(&route.topic, partition, routed, size_estimate) {
                pipeline.submit().await;
            }
        }
        self.send_due_bootstraps(pipeline).await
    }

    async fn add_route(
        &mut self,
        table: &Arc<PhysicalTable>,
        pipeline: &mut Pipeline<RowEncoder>,
    ) -> Result<()> {
        if let Some(route) = self.routes.get_mut(&table.id)
            && route.table == *table
        {
            route.table = table.clone();
            return Ok(());
        }
        let settings = self.settings;
        let schema = &table.schema;
        let route = settings.route(schema)?;
        let (db, name) = schema.source_names();
        let topic = self.topics.get(settings.router.topic(db, name)).await?;
        let mut encoder = settings.encoder.for_table(table.clone(), route.columns);
        self.remove_route(table.id);
        if let Some(registry) = &settings.registry
            && let Some(schemas) = encoder.schemas()
        {
            let stem = self.reserve_subject(&topic, table)?;
            let headers = registry.register_table(&stem, &schemas).await;
            encoder.set_schema_headers(
                headers.map_err(|error| error.context(format_args!("table {schema}")))?,
            );
        }
        self.send_bootstrap(schema, &topic, pipeline).await?;
        let route = TableRoute {
            table: table.clone(),
            topic,
            partitioner: route.partitioner,
            overhead_bytes: encoder.overhead_bytes(),
            encoder: encoder.into(),
            bootstrap_timer: BootstrapTimer::new(Instant::now()),
        };
        self.routes.insert(table.id, route);
        Ok(())
    }

    /// Returns the stem of the topic's subjects, unless another table has them.
    fn reserve_subject(&mut self, topic: &Topic, table: &PhysicalTable) -> Result<String> {
        let stem = subject_stem(&topic.name);
        let previous = self.subjects.insert(stem.clone(), table.id);
        if let Some(other) = previous.and_then(|id| self.routes.get(&id))
            && !is_one_table(&other.table.schema, &table.schema)
        {
            return Err(shared_subject(&stem, &other.table.schema, &table.schema));
        }
        Ok(stem)
    }

    fn remove_route(&mut self, id: i64) {
        let Some(route) = self.routes.remove(&id) else { return };
        let stem = subject_stem(&route.topic.name);
        if self.subjects.get(&stem) == Some(&id) {
            self.subjects.remove(&stem);
        }
    }

    async fn send_ddl(
        &mut self,
        event: &DdlEvent,
        pipeline: &mut Pipeline<RowEncoder>,
    ) -> Result<()> {
        let DdlEvent { ddl, ts, .. } = event;
        if ddl.is_quiet {
            return Ok(());
        }
        let RowSettings { encoder, router, .. } = self.settings;
        let mut messages = Messages::default();
        encoder.write_ddl(ddl, *ts, &mut messages);
        if messages.is_empty() {
            return Ok(());
        }
        let (db, table) = ddl.source_names();
        let topic = self.topics.get(router.topic(db, table)).await?;
        self.check_size(format_args!("the DDL at ts {ts}"), &messages, &topic)?;
        let count = if encoder.capabilities.ddl_to_all_partitions { usize::MAX } else { 1 };
        let partitions = Partition::all_of(&topic).take(count).collect();
        // Partitions share no order, so it goes alone: after all earlier rows, and before all later ones.
        pipeline.flush().await;
        pipeline.broadcast(messages, partitions).await;
        pipeline.flush().await;
        Ok(())
    }

    /// Sends nothing if the format has none, or they are turned off.
    async fn send_bootstrap(
        &self,
        table: &TableSchema,
        topic: &Arc<Topic>,
        pipeline: &mut Pipeline<RowEncoder>,
    ) -> Result<()> {
        let Some(bootstraps) = self.settings.bootstraps else { return Ok(()) };
        let mut messages = Messages::default();
        self.settings.encoder.write_bootstrap(table, &mut messages);
        self.check_size(format_args!("the schema of table {table}"), &messages, topic)?;
        let count = if bootstraps.to_all_partitions { usize::MAX } else { 1 };
        pipeline.broadcast(messages, Partition::all_of(topic).take(count).collect()).await;
        Ok(())
    }

    async fn send_due_bootstraps(&mut self, pipeline: &mut Pipeline<RowEncoder>) -> Result<()> {
        let Some(bootstraps) = self.settings.bootstraps else { return Ok(()) };
        let now = Instant::now();
        if now < self.next_bootstrap_check {
            return Ok(());
        }
        self.next_bootstrap_check = now + BOOTSTRAP_CHECK_GAP;
        let mut due = Vec::new();
        for route in self.routes.values_mut() {
            if route.bootstrap_timer.take_due(&bootstraps, now) {
                due.push((route.table.clone(), route.topic.clone()));
            }
        }
        for (table, topic) in due {
            self.send_bootstrap(&table.schema, &topic, pipeline).await?;
        }
        Ok(())
    }

    fn check_size(&self, what: impl Display, messages: &Messages, topic: &Topic) -> Result<()> {
        let size = messages.get(0).size();
        if size > topic.message_bytes_max {
            return Err(Error::invalid(format!(
                "{what} takes {size} bytes, and topic {} takes {}. Raise the topic's {}",
                topic.name, topic.message_bytes_max, self.size_setting
            )));
        }
        Ok(())
    }

    /// Watermarks go to the topics of tables without rows too. So does a bootstrap, for a table that
    /// comes with its schema.
    async fn add_tables(
        &mut self,
        tables: Vec<TableAdded>,
        pipeline: &mut Pipeline<RowEncoder>,
    ) -> Result<()> {
        if !self.settings.encoder.capabilities.has_watermarks {
            return Ok(());
        }
        for TableAdded { db, table, schema } in tables {
            let topic = self.topics.get(self.settings.router.topic(&db, &table)).await?;
            if let Some(schema) = schema {
                self.send_bootstrap(&schema, &topic, pipeline).await?;
            }
        }
        Ok(())
    }
}

impl Dispatcher for RowDispatcher<'_> {
    type Encoder = RowEncoder;

    async fn dispatch(&mut self, batch: Batch, pipeline: &mut Pipeline<RowEncoder>) -> Result<()> {
        match batch {
            Batch::Rows(rows) => self.send_rows(rows, pipeline).await?,
            Batch::Ddl(events) => {
                for event in events {
                    self.send_ddl(&event, pipeline).await?;
                }
            }
            Batch::Added(tables) => self.add_tables(tables, pipeline).await?,
            Batch::Dropped(ids) => {
                for id in ids {
                    self.remove_route(id);
                }
            }
            Batch::Changes(_) => {
                return Err(Error::invalid("this sink was opened for rows, and cannot take keys"));
            }
        }
        Ok(())
    }

    async fn announce(
        &mut self,
        barrier: &Barrier,
        pipeline: &mut Pipeline<RowEncoder>,
    ) -> Result<()> {
        self.send_due_bootstraps(pipeline).await?;
        let encoder = &self.settings.encoder;
        if !encoder.capabilities.has_watermarks {
            return Ok(());
        }
        self.resolved = self.resolved.max(barrier.resolved);
        let is_due = barrier.last || self.next_watermark <= Instant::now();
        if is_due && self.resolved > self.announced {
            self.announced = self.resolved;
            self.next_watermark = Instant::now() + WATERMARK_GAP;
            let mut messages = Messages::default();
            encoder.write_watermark(self.resolved, &mut messages);
            let partitions = self.topics.all().flat_map(Partition::all_of).collect();
            pipeline.flush().await;
            pipeline.broadcast(messages, partitions).await;
        }
        Ok(())
    }
}

impl TableRoute {
    /// A row's partition, and its routing key if the sink has those.
    #[inline]
    fn place(&self, row: &Row, settings: &RowSettings) -> (u32, Option<RoutingKey>) {
        let mut values = RowValues { ts: row.ts(), ..RowValues::default() };
        if self.partitioner.reads_values() {
            values.read(row.view());
        }
        let schema = &self.table.schema;
        let count = self.topic.partitions;
        let Some(hash) = settings.routing_hash else {
            return (self.partitioner.partition(schema, &values, &settings.zone, count), None);
        };
        let key = self.partitioner.routing_key(schema, &values, &settings.zone);
        (key.with_text(hash) % count, Some(key))
    }
}

/// Whether two physical tables may be parts of one. After a rename, a partition keeps the old name
/// here until its next row.
fn is_one_table(first: &TableSchema, second: &TableSchema) -> bool {
    let has_one_name = first.db == second.db && first.name == second.name;
    has_one_name || (first.partitioned && second.partitioned && first.columns == second.columns)
}
