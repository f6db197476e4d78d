//! Runs the spans that the cluster gives this node, within one budget of memory and disk.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use futures::future::BoxFuture;
use spanfeed_api::metrics::{NodeMetrics, Tally};
use spanfeed_cluster::{Job, Runner};
use spanfeed_core::{Mode, Progress, Result, Ts, Uri};
use spanfeed_engine::{Feed, PeerProgress, Sharing, Spec, check_safe_point};
use spanfeed_sink::{Sink, Writer};
use spanfeed_tikv::Pd;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::fenced::{self, FencedSink};
use super::shares::Shares;
use crate::args::Selection;
use crate::identity::{self, SourceId};
use crate::launch::{self, Launch, Source};
use crate::sinks::{Destination, Scheme};
use crate::writing::Sign;
use crate::{admin, definition, existing, redo};

/// Spans that may be reading the schema at once.
const SCHEMA_TURNS: usize = 4;

pub struct Worker {
    pd: Pd,
    shares: Arc<Shares>,
    sharing: Sharing,
    schema_turns: Arc<Semaphore>,
    /// By mode and keyspace.
    sources: Pool<(Mode, Option<String>), Source>,
    /// TiKV targets, by node id, mode and URI. A new id has a new fence, and so needs new connections.
    targets: Pool<(String, Mode, String), (Destination, DropGuard)>,
    metrics: Arc<NodeMetrics>,
    zone: String,
}

/// Connections that spans share, for as long as any of them needs them.
struct Pool<K, V>(Mutex<HashMap<K, Weak<OnceCell<V>>>>);

/// What a running span keeps for itself.
struct Tenancy<'a> {
    worker: &'a Worker,
    id: u64,
}

impl Worker {
    pub fn new(pd: Pd, shares: Arc<Shares>, metrics: Arc<NodeMetrics>, zone: String) -> Self {
        let (sources, targets) = (Pool(Mutex::default()), Pool(Mutex::default()));
        let sharing = Sharing::of_node();
        let schema_turns = Arc::new(Semaphore::new(SCHEMA_TURNS));
        Self { pd, shares, sharing, schema_turns, sources, targets, metrics, zone }
    }

    async fn run_span(&self, job: &Job, tally: &Tally) -> Result<()> {
        let definition = &job.feed.definition;
        let zone = definition::default_zone(definition, &self.zone, &*job.pins).await?;
        let mut selection = definition::selection_in(definition, &job.slot.span(), Some(&zone))?;
        selection.skip_ddl(&job.feed.skip_ddl_ts);
        let uri = definition::sink_uri(definition)?;
        let source = self.sources.get((definition.mode, definition.keyspace.clone()));
        let target = self.targets.get((job.node.clone(), definition.mode, uri.clone()));
        let _tenancy = Tenancy { worker: self, id: job.id };
        let prepare = async {
            let open = || Source::open(self.pd.clone(), &selection);
            let source = source.get_or_try_init(open).await?;
            source.client.check_capture(&selection.span).await?;
            check_safe_point(&self.pd, job.slot.state.needs()).await?;
            let uri: Uri = uri.parse()?;
            let log = selection.file.consistent.settings(&uri, selection.mode)?;
            let destination = if Scheme::of(&uri) == Scheme::Tikv {
                target.get_or_try_init(|| self.reach_target(job, uri, &selection)).await?.0.clone()
            } else {
                Destination::connect(uri, selection.mode, selection.file.kafka()).await?
            };
            destination.refuse_overlap(&source.client).await?;
            self.prepare(job, tally, &selection, source, &destination, log.as_ref()).await
        };
        let Some(feed) = job.stop.run_until_cancelled(prepare).await else { return Ok(()) };
        feed?.run(job.stop.clone()).await.map(launch::warn_of_overshoot)
    }

    async fn prepare(
        &self,
        job: &Job,
        tally: &Tally,
        selection: &Selection,
        source: &Source,
        destination: &Destination,
        log: Option<&spanfeed_redo::Settings>,
    ) -> Result<Feed> {
        let Job { feed, slot, reporter, .. } = job;
        let spec = Spec {
            filter: selection.filter.clone(),
            delivery: feed.definition.delivery,
            target_ts: feed.target_ts(),
            rate: job.rate.clone(),
            tables: selection.tables(Some(&feed.definition.sink_uri.parse()?))?,
            spill: self.shares.spill.clone(),
            peers: Some(PeerProgress {
                others_ts: job.others_ts.clone(),
                first_ts: job.first_ts.clone(),
                sharing: self.sharing.clone(),
                schema_turns: self.schema_turns.clone(),
            }),
        };
        let mut launch = Launch::new(
            &job.feed_id,
            source.clone(),
            spec,
            slot.state.clone(),
            self.shares.memory_bytes,
        );
        launch.context.feed_id.clone_from(&feed.uid);
        launch.context.pins = job.pins.clone();
        launch.context.writer = Some(Writer {
            id: job.id,
            predecessors: slot.predecessors.clone(),
            fence: job.fence.clone(),
        });
        // A feed's id can be used again, and its log's folder must not be.
        let name = format!("{}-{}", job.feed_id, feed.uid.replace('-', ""));
        let source_id = SourceId::of(&source.client);
        let mut asked = identity::describe(source_id, selection, feed.span(), destination.uri())?;
        asked.target.id = destination.id().await?;
        if let Some(past) = identity::load(&*job.pins).await? {
            admin::refuse_gap(&past, &asked)?;
        }
        destination.bind(&mut asked.target).await?;
        let sink = redo::open_sink(destination, log, &launch, selection, &name, &asked).await?;
        identity::store(&*job.pins, &asked).await?;
        let sink = FencedSink { sink, fence: job.fence.clone() };
        reporter.writing(&slot.state);
        if let Some((span, target)) = slot.prune.as_ref().zip(destination.tikv()) {
            // A predecessor may have pruned, copied and gone on without being able to say so. What the
            // target's own record covers is never sent again, so it must not be deleted.
            let position = sink.capabilities().position;
            let applied = position.iter().flat_map(Progress::ranges).map(|(_, ts)| *ts);
            let snapshot_ts = applied.fold(slot.state.copy_ts, Ts::max);
            self.pd.reach(snapshot_ts).await?;
            existing::delete_extra(
                &source.client.at(snapshot_ts),
                target,
                span,
                &selection.filter,
                !slot.state.clean,
            )
            .await?;
        }
        reporter.pruned();

        let metrics = launch.context.metrics.clone();
        let feed = launch.feed(Box::new(sink), Box::new(reporter.clone()), None);
        reporter.measure(feed.status.clone(), metrics.sent().clone());
        let status = feed.status.clone();
        tally.show(metrics, move || _ = status.snapshot());
        self.shares.add_span(job.id, feed.memory.clone());
        Ok(feed)
    }

    /// The guard keeps up the sign that tells `verify --repair` to stay away.
    async fn reach_target(
        &self,
        job: &Job,
        uri: Uri,
        selection: &Selection,
    ) -> Result<(Destination, DropGuard)> {
        let destination = Destination::connect_fenced(
            uri,
            selection.mode,
            selection.file.kafka(),
            Some(job.fence.clone()),
        )
        .await?;
        let unused = CancellationToken::new();
        if let Some(target) = destination.tikv() {
            let (sign, unused) = (
                Sign::put_up(&self.pd, target, &format!("{}-{}", job.feed_id, job.id)).await?,
                unused.clone(),
            );
            tokio::spawn(async move {
                unused.run_until_cancelled(sign.keep_up()).await;
                sign.take_down().await;
            });
        }
        Ok((destination, unused.drop_guard()))
    }
}

impl Runner for Worker {
    fn run(self: Arc<Self>, job: Job) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let tally = self.metrics.tally(&job.feed.uid, job.id);
            let outcome = fenced::within(&job.fence, self.run_span(&job, &tally)).await;
            outcome.inspect_err(|_| tally.count_failure())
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
    }
}
