//! Runs the spans that the cluster gives this node, within one budget of memory and disk.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use futures::future::BoxFuture;
use spanfeed_api::metrics::{NodeMetrics, SpanCounters};
use spanfeed_capture::{Source, warn_of_overshoot};
use spanfeed_cluster::{Runner, SpanTask};
use spanfeed_core::identity::Identity;
use spanfeed_core::{Mode, Progress, Result, Ts};
use spanfeed_engine::{ClusterContext, Pipeline, Sharing, check_safe_point, within_fence};
use spanfeed_feed::{ConnectedFeed, FeedSpec, OpenSpan, SpanSetup, WriteMarker, identity};
use spanfeed_schema::Zone;
use spanfeed_sink::{Connectors, Destination, Writer};
use spanfeed_tikv::Pd;
use spanfeed_verify::{BackgroundCheck, CheckSetup, Turns};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::running_spans::RunningSpans;
use super::shares::Shares;
use crate::{definition, secrets};

/// Spans that may be reading the schema at once.
const SCHEMA_PERMITS: usize = 4;

pub struct Worker {
    pd: Pd,
    connectors: Connectors,
    shares: Arc<Shares>,
    sharing: Sharing,
    schema_permits: Arc<Semaphore>,
    /// By mode and keyspace.
    sources: Pool<(Mode, Option<String>), Source>,
    /// By node id, mode and URI. A new id has a new fence, and so needs new connections.
    destinations: Pool<(String, Mode, String), SharedDestination>,
    metrics: Arc<NodeMetrics>,
    zone: String,
    /// For the background checks of all its feeds.
    turns: Turns,
    pub(super) running: RunningSpans,
}

struct SharedDestination {
    destination: Arc<dyn Destination>,
    /// Keeps its write marker alive.
    _marker: DropGuard,
}

/// Connections that spans share, for as long as any of them needs them.
struct Pool<K, V>(Mutex<HashMap<K, Weak<OnceCell<V>>>>);

/// What a running span keeps for itself.
struct Tenancy<'a> {
    worker: &'a Worker,
    id: u64,
}

impl Worker {
    pub fn new(
        pd: Pd,
        shares: Arc<Shares>,
        metrics: Arc<NodeMetrics>,
        zone: String,
        connectors: Connectors,
    ) -> Self {
        Self {
            pd,
            connectors,
            shares,
            sharing: Sharing::of_node(),
            schema_permits: Arc::new(Semaphore::new(SCHEMA_PERMITS)),
            sources: Pool(Mutex::default()),
            destinations: Pool(Mutex::default()),
            metrics,
            zone,
            turns: Turns::default(),
            running: RunningSpans::default(),
        }
    }

    /// The span of an imported feed stops whenever TiCDC runs the changefeed that it came from.
    async fn run_alone(&self, task: &SpanTask, counters: &SpanCounters) -> Result<()> {
        let Some(original) = &task.feed.imported_from else {
            return self.run_span(task, counters).await;
        };
        original.refuse_running(&self.pd).await?;
        let mut span = Box::pin(self.run_span(task, counters));
        tokio::select! {
            outcome = &mut span => outcome,
            error = original.until_running(&self.pd) => {
                task.stop.cancel();
                span.await.and(Err(error))
            }
        }
    }

    async fn run_span(&self, task: &SpanTask, counters: &SpanCounters) -> Result<()> {
        let definition = &task.feed.definition;
        let spec = self.spec(task).await?;
        let source = self.sources.get((definition.mode, definition.keyspace.clone()));
        let sink = format!("{} {:?}", definition.sink_uri, definition.opts);
        let shared = self.destinations.get((task.node.clone(), definition.mode, sink));
        // A destination that is not shared has its marker for as long as this span runs.
        let shared = if spec.properties.shares_destination { shared } else { Arc::default() };
        let _tenancy = Tenancy { worker: self, id: task.id };
        let start = async {
            let keyspace = definition.keyspace.as_deref();
            let open = || Source::open_unchecked(self.pd.clone(), definition.mode, keyspace);
            let source = source.get_or_try_init(open).await?;
            source.client.check_capture(&task.slot.span()).await?;
            check_safe_point(&self.pd, task.slot.state.needed_ts()).await?;
            let connected = shared.get_or_try_init(|| self.connect(task, &spec)).await?;
            let destination = connected.destination.clone();
            let feed = ConnectedFeed::new(spec.clone(), source.clone(), destination).await?;
            self.start(task, counters, &feed).await
        };
        let Some(started) = task.stop.run_until_cancelled(start).await else { return Ok(()) };
        let (pipeline, check) = started?;
        // It ends with the span.
        let mut beside = JoinSet::new();
        if let Some(check) = check {
            beside.spawn(check.run().in_current_span());
        }
        pipeline.run(task.stop.clone()).await.map(warn_of_overshoot)
    }

    /// A feed that names no zone has this node's. Where messages show the zone, it is that of the
    /// first node to run the feed.
    async fn spec(&self, task: &SpanTask) -> Result<FeedSpec> {
        let definition = &task.feed.definition;
        let mut spec = definition::spec(&self.connectors, &task.feed)?;
        if definition.mode != Mode::Table || definition::names_zone(definition) {
            return Ok(spec);
        }
        // A stored `system` has always meant the machine's zone, whatever the node's own.
        let own_zone = if definition.config.contains_key("time-zone") { "" } else { &self.zone };
        if spec.takes_messages() {
            spec.set_zone(&identity::pin_zone(&*task.pins, &Zone::named(own_zone)?).await?)?;
        } else {
            spec.set_zone(own_zone)?;
        }
        Ok(spec)
    }

    async fn start(
        &self,
        task: &SpanTask,
        counters: &SpanCounters,
        feed: &ConnectedFeed,
    ) -> Result<(Pipeline, Option<BackgroundCheck>)> {
        let SpanTask { slot, reporter, .. } = task;
        let mut asked = feed.identity().await?;
        if let Some(mut past) = identity::load(&*task.pins).await? {
            if slot.state.adds_tables() {
                past = past.with_tables_of(&asked);
            }
            identity::refuse_gap(&past, &asked)?;
        }
        let OpenSpan { launch, output } = self.open(task, feed, &mut asked).await?;
        identity::store(&*task.pins, &asked).await?;
        reporter.writing(&slot.state);
        if let Some(span) = &slot.prune
            && feed.spec.writes_keys()
        {
            // A predecessor may have pruned, copied and gone on without being able to say so. What the
            // target's own record covers is never sent again, so it must not be deleted.
            let position = output.position();
            let applied = position.iter().flat_map(Progress::ranges).map(|(_, ts)| *ts);
            let snapshot_ts = applied.fold(slot.state.copy_ts, Ts::max);
            self.pd.wait_until(snapshot_ts).await?;
            feed.delete_extra(span, snapshot_ts, !slot.state.clean).await?;
        }
        reporter.pruned();

        let metrics = launch.context.metrics.clone();
        let pipeline = launch.pipeline(output, Box::new(reporter.clone()), None);
        let setup = CheckSetup {
            record: task.feed.verify_record.clone().unwrap_or_default(),
            target_id: asked.target.id,
            metrics: metrics.clone(),
            turns: self.turns.clone(),
            redact: secrets::redact,
        };
        let check = BackgroundCheck::new(feed, &pipeline, setup);
        reporter.measure(pipeline.status.clone(), metrics.sent().clone());
        let status = pipeline.status.clone();
        counters.register(metrics, move || _ = status.snapshot());
        self.shares.add_span(task.id, pipeline.memory.clone());
        self.running.add(task.id, &task.feed_id, pipeline.status.clone());
        Ok((pipeline, check))
    }

    async fn open(
        &self,
        task: &SpanTask,
        feed: &ConnectedFeed,
        identity: &mut Identity,
    ) -> Result<OpenSpan> {
        let setup = SpanSetup {
            feed_id: task.feed.uid.clone(),
            feed_name: task.feed_id.clone(),
            // A feed's name can be used again, and its log's folder must not be.
            log_folder: format!("{}-{}", task.feed_id, task.feed.uid.replace('-', "")),
            state: task.slot.state.clone(),
            target_ts: task.feed.target_ts(),
            rate: task.rate.clone(),
            memory_bytes: self.shares.memory_bytes,
            spill: self.shares.spill.clone(),
            pins: task.pins.clone(),
            cluster: Some(ClusterContext {
                peers: task.peers.clone(),
                fence: task.fence.clone(),
                sharing: self.sharing.clone(),
                schema_permits: self.schema_permits.clone(),
            }),
            writer: Some(Writer {
                id: task.id,
                predecessors: task.slot.predecessors.clone(),
                fence: task.fence.clone(),
            }),
        };
        feed.open(setup, identity).await
    }

    async fn connect(&self, task: &SpanTask, spec: &FeedSpec) -> Result<SharedDestination> {
        let destination = spec.connect(Some(task.fence.clone())).await?;
        let unused = CancellationToken::new();
        let writer = format!("{}-{}", task.feed_id, task.id);
        if let Some(marker) = WriteMarker::put(&self.pd, &*destination, &writer).await? {
            let unused = unused.clone();
            tokio::spawn(async move {
                unused.run_until_cancelled(marker.keep_alive()).await;
                marker.remove().await;
            });
        }
        Ok(SharedDestination { destination, _marker: unused.drop_guard() })
    }
}

impl Runner for Worker {
    fn run(self: Arc<Self>, task: SpanTask) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let counters = self.metrics.span_counters(&task.feed.uid, task.id);
            let outcome = within_fence(&task.fence, self.run_alone(&task, &counters)).await;
            outcome.inspect_err(|_| counters.count_failure())
        })
    }
}

impl<K: Eq + std::hash::Hash, V> Pool<K, V> {
    fn get(&self, key: K) -> Arc<OnceCell<V>> {
        let mut cells = self.0.lock().expect("no panic under this lock");
        cells.retain(|_, cell| cell.strong_count() > 0);
        let cell = cells.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        cells.insert(key, Arc::downgrade(&cell));
        cell
    }
}

impl Drop for Tenancy<'_> {
    fn drop(&mut self) {
        self.worker.shares.remove_span(self.id);
        self.worker.running.remove(self.id);
    }
}
