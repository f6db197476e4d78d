//! Decides where each row, DDL and watermark goes.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use spanfeed_codec::Messages;
use spanfeed_codec::rows::Form;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{Ddl, PhysicalTable, Row, RowValues, TableAdded, TableEvent, TableSchema};
use spanfeed_sink::Barrier;
use spanfeed_tidb::Route;
use tokio::time::Instant;

use super::cargo::{Lane, Parcel, Rows};
use super::registry::{shared_subject, subject_stem};
use super::{RowSettings, Topics};
use crate::intake::{Data, Intake, Loader};
use crate::pipeline::{Cargo, Pipeline};

/// A little under the second between a store's resolved marks, so that each can be passed on.
const WATERMARK_GAP: Duration = Duration::from_millis(900);

pub struct RowLoader {
    settings: RowSettings,
    topics: Topics,
    /// By physical table id.
    lanes: HashMap<i64, (Arc<PhysicalTable>, Arc<Lane>)>,
    /// For Avro: the id that last registered its schemas under each stem.
    subjects: HashMap<String, i64>,
    /// How far the feed is, how far consumers have been told, and when they may be told more.
    resolved: Ts,
    announced: Ts,
    next_watermark: Instant,
}

impl RowLoader {
    pub fn new(settings: &RowSettings, topics: Topics) -> Self {
        Self {
            settings: settings.clone(),
            topics,
            lanes: HashMap::default(),
            subjects: HashMap::default(),
            resolved: Ts::ZERO,
            announced: Ts::ZERO,
            next_watermark: Instant::now(),
        }
    }

    async fn open_lane(&mut self, physical: &Arc<PhysicalTable>, rows: &Rows) -> Result<Arc<Lane>> {
        let id = physical.id;
        if let Some((present, lane)) = self.lanes.get_mut(&id)
            && present == physical
        {
            *present = physical.clone();
            return Ok(lane.clone());
        }
        let table = physical.schema.clone();
        let Route { columns, partitioner } = self.settings.route(&table)?;
        let topic = self.topics.get(self.settings.router.topic(&table.db, &table.name)).await?;
        let mut form = Form::new(&self.settings.format, table, id, columns);
        self.close_lane(id, rows);
        if let Some(registry) = &self.settings.registry {
            let stem = subject_stem(&rows.topic(topic.number));
            let previous = self.subjects.insert(stem.clone(), id);
            if let Some((_, other)) = previous.and_then(|id| self.lanes.get(&id))
                && !is_one_table(&other.form.table, &form.table)
            {
                return Err(shared_subject(&stem, &other.form.table, &form.table));
            }
            let [key, value] = form.avro_schemas();
            let ids = async {
                Ok([
                    registry.register(&format!("{stem}-key"), &key).await?,
                    registry.register(&format!("{stem}-value"), &value).await?,
                ])
            };
            let ids = ids
                .await
                .map_err(|error: Error| error.context(format_args!("table {}", form.table)))?;
            form.set_schema_ids(ids);
        }
        let lane = Arc::new(Lane { form, topic, partitioner });
        self.lanes.insert(id, (physical.clone(), lane.clone()));
        Ok(lane)
    }

    fn close_lane(&mut self, id: i64, rows: &Rows) {
        let Some((_, lane)) = self.lanes.remove(&id) else { return };
        let stem = subject_stem(&rows.topic(lane.topic.number));
        if self.subjects.get(&stem) == Some(&id) {
            self.subjects.remove(&stem);
        }
    }

    async fn send_row(&mut self, row: Row, pipeline: &mut Pipeline<Rows>) -> Result<()> {
        let lane = match self.lanes.get(&row.table().id) {
            Some((table, lane)) if Arc::ptr_eq(table, row.table()) => lane.clone(),
            // Boxed, so that a row does not pay for the size of this future.
            _ => Box::pin(self.open_lane(row.table(), pipeline.cargo())).await?,
        };
        let mut values = RowValues { ts: row.ts(), ..RowValues::default() };
        if lane.partitioner.reads_values() {
            values.read(row.view());
        }
        let zone = &self.settings.format.zone;
        let partition =
            lane.partitioner.partition(&lane.form.table, &values, zone, lane.topic.partitions);
        if pipeline.push(Parcel { row, lane, partition }) {
            pipeline.submit().await;
        }
        Ok(())
    }

    /// Watermarks go to the topics of tables without rows too.
    async fn open_topics(&mut self, tables: Vec<TableAdded>) -> Result<()> {
        if !self.settings.format.has_watermarks() {
            return Ok(());
        }
        for TableAdded { db, table } in tables {
            self.topics.get(self.settings.router.topic(&db, &table)).await?;
        }
        Ok(())
    }

    async fn send_ddl(&mut self, ddl: &Ddl, ts: Ts, pipeline: &mut Pipeline<Rows>) -> Result<()> {
        if ddl.is_quiet {
            return Ok(());
        }
        let mut messages = Messages::default();
        self.settings.format.write_ddl(ddl, ts, &mut messages);
        let Some(size) = messages.iter().next().map(|message| message.size()) else {
            return Ok(());
        };
        let (db, table) = ddl.names_before();
        let topic = self.topics.get(self.settings.router.topic(db, table)).await?;
        if size > topic.message_bytes_max {
            return Err(Error::invalid(format!(
                "the DDL at ts {ts} takes {size} bytes, and topic {} takes {}. Raise the topic's max.message.bytes",
                pipeline.cargo().topic(topic.number),
                topic.message_bytes_max
            )));
        }
        let partitions =
            if self.settings.format.sends_ddl_to_all_partitions() { usize::MAX } else { 1 };
        // Partitions share no order, so it goes alone: after all earlier rows, and before all later ones.
        pipeline.settle().await;
        pipeline.broadcast(messages, topic.destinations().take(partitions)).await;
        pipeline.settle().await;
        Ok(())
    }
}

impl Loader for RowLoader {
    type Cargo = Rows;

    async fn load(intake: &mut Intake<Self>, data: Data) -> Result<()> {
        let Data::Table(event) = data else { unreachable!("a feed of tables has no changes") };
        match event {
            TableEvent::Rows(rows) => {
                for row in rows {
                    if intake.admit(row.key(), row.ts(), row.size()).await {
                        intake.loader.send_row(row, &mut intake.pipeline).await?;
                    }
                }
            }
            TableEvent::Ddl(event) => {
                if intake.admit(&event.key(), event.ts, event.ddl.query.len()).await {
                    intake.loader.send_ddl(&event.ddl, event.ts, &mut intake.pipeline).await?;
                }
            }
            TableEvent::Added(tables) => intake.loader.open_topics(tables).await?,
            TableEvent::Dropped(ids) => {
                for id in ids {
                    intake.loader.close_lane(id, intake.pipeline.cargo());
                }
            }
        }
        Ok(())
    }

    async fn announce(&mut self, barrier: &Barrier, pipeline: &mut Pipeline<Rows>) -> Result<()> {
        self.resolved = self.resolved.max(barrier.resolved);
        if !self.settings.format.has_watermarks() {
            return Ok(());
        }
        if self.resolved > self.announced && (barrier.last || self.next_watermark <= Instant::now())
        {
            (self.announced, self.next_watermark) = (self.resolved, Instant::now() + WATERMARK_GAP);
            let mut messages = Messages::default();
            self.settings.format.write_watermark(self.resolved, &mut messages);
            let destinations =
                Vec::from_iter(self.topics.all().flat_map(|topic| topic.destinations()));
            pipeline.broadcast(messages, destinations.into_iter()).await;
        }
        Ok(())
    }
}

/// Whether two physical tables may be parts of one. After a rename, a partition keeps the old name
/// here until its next row.
fn is_one_table(first: &TableSchema, second: &TableSchema) -> bool {
    let has_one_name = first.db == second.db && first.name == second.name;
    has_one_name || (first.partitioned && second.partitioned && first.columns == second.columns)
}
