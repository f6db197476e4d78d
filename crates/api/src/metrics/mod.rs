//! A node's `/metrics`: its own series, those of its spans added up by feed, and those of
//! TiKV-CDC and TiCDC.

mod aliases;
mod cluster_gauges;
mod counters;
mod series;
mod ticdc;
mod tikv_cdc;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::header;
use axum::response::IntoResponse;
use spanfeed_core::metrics::{Counter, Histogram, IntCounterVec, IntGauge, Registry};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use self::aliases::Aliases;
pub use self::cluster_gauges::{ClusterSnapshot, FeedSnapshot, SpanSnapshot};
use self::counters::NodeCounters;
pub use self::counters::SpanCounters;
use self::series::Series;

const TICK: Duration = Duration::from_secs(1);
/// Removed feeds are forgotten at each scrape, and this often if nobody scrapes.
const TICKS_PER_SWEEP: u32 = 60;

/// What the metrics ask of a node that has joined.
pub trait Membership: Send + Sync {
    fn is_owner(&self) -> bool;

    fn cluster_snapshot(&self) -> ClusterSnapshot;
}

pub struct NodeMetrics {
    aliases: Aliases,
    counters: NodeCounters,
    membership: OnceLock<Box<dyn Membership>>,
    /// What removed feeds have added to counters of the whole node. Scrapes take turns at its lock.
    removed: Arc<Mutex<Series>>,
    registry: Registry,
    tasks: IntGauge,
    owner_seconds: Counter,
    etcd_requests: IntCounterVec,
    etcd_write_bytes: Histogram,
    etcd_write_seconds: Histogram,
    renewal_seconds: Histogram,
    pub schedule_seconds: Histogram,
}

impl NodeMetrics {
    /// `address` is the advertised one, and `etcd` says where the metadata is.
    pub fn new(address: String, etcd: String) -> Self {
        let registry = Registry::default();
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        registry.int_gauge("threads", "Threads that run spans.").set(threads as i64);
        let seconds = |name, help| registry.histogram(name, help, 0.0001, 18);
        Self {
            aliases: Aliases { capture: address, pd: etcd },
            counters: NodeCounters::default(),
            membership: OnceLock::new(),
            removed: Arc::new(Mutex::new(Aliases::zeros())),
            tasks: registry.int_gauge("tasks", "Asynchronous tasks that are alive."),
            owner_seconds: registry
                .float_counter("owner_seconds_total", "Time spent as the owner."),
            etcd_requests: registry.counters(
                "etcd_requests_total",
                "Requests that etcd answered.",
                &["kind"],
            ),
            etcd_write_bytes: registry.histogram(
                "etcd_write_bytes",
                "What one write to etcd holds.",
                16.0,
                18,
            ),
            etcd_write_seconds: seconds("etcd_write_seconds", "Time for a write to etcd."),
            renewal_seconds: seconds("lease_renewal_seconds", "Time to renew the node's lease."),
            schedule_seconds: seconds("schedule_seconds", "Time for the owner to plan one round."),
            registry,
        }
    }

    pub fn span_counters(&self, feed_uid: &str, span: u64) -> SpanCounters {
        self.counters.start_span(feed_uid, span)
    }

    pub fn count_etcd_request(&self, kind: &str, bytes: usize, took: Duration) {
        self.etcd_requests.with_label_values(&[kind]).inc();
        if kind == "Txn" {
            self.etcd_write_bytes.observe(bytes as f64);
            self.etcd_write_seconds.observe(took.as_secs_f64());
        } else if kind == "KeepAlive" {
            self.renewal_seconds.observe(took.as_secs_f64());
        }
    }

    /// Shows the cluster's feeds from now on, and counts the time spent as the owner.
    pub async fn follow(&self, membership: Box<dyn Membership>) -> Infallible {
        let membership = self.membership.get_or_init(|| membership);
        loop {
            for _ in 0..TICKS_PER_SWEEP {
                let began = Instant::now();
                sleep(TICK).await;
                if membership.is_owner() {
                    self.owner_seconds.inc_by(began.elapsed().as_secs_f64());
                }
            }
            self.sweep(&mut *self.removed.lock().await);
        }
    }

    /// With hundreds of feeds it is too much work for a thread that also renews the lease.
    pub(crate) async fn scrape(self: Arc<Self>) -> impl IntoResponse {
        let mut removed = self.removed.clone().lock_owned().await;
        let text = tokio::task::spawn_blocking(move || self.gather(&mut removed).into_text()).await;
        ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.expect("gathering does not panic"))
    }

    fn gather(&self, removed: &mut Series) -> Series {
        let cluster = self.sweep(removed);
        let mut all = removed.clone();
        let mut own = Series::default();
        let mut feeds = self.counters.snapshot();
        self.tasks.set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64);
        own.add_gathered(&self.registry.gather());
        self.add_node_aliases(&own, &mut all);
        all.add_all(own);
        all.add_gathered(&prometheus::gather());
        // Even for a feed that never ran here, so that its first failure shows as a change.
        for feed in &cluster.feeds {
            let series = feeds.remove(&feed.uid).unwrap_or_default().into_series(&feed.id);
            let labels = Some((&*feed.id, feed.sink_type));
            self.aliases.add(tikv_cdc::ALIASES, &series, labels, &mut all);
            let ticdc_labels = if feed.is_of_tables { labels } else { None };
            self.aliases.add(ticdc::ALIASES, &series, ticdc_labels, &mut all);
            all.add_all(series);
        }
        for stopping in feeds.into_values() {
            self.add_node_aliases(&stopping.into_series(""), &mut all);
        }
        cluster.add_to(&mut all, &self.aliases.capture);
        all
    }

    /// Those that have no feed among their labels.
    fn add_node_aliases(&self, ours: &Series, theirs: &mut Series) {
        for aliases in [tikv_cdc::ALIASES, ticdc::ALIASES] {
            self.aliases.add(aliases, ours, None, theirs);
        }
    }

    /// Forgets the feeds that are not in the snapshot that it returns.
    fn sweep(&self, removed: &mut Series) -> ClusterSnapshot {
        let Some(membership) = self.membership.get() else { return ClusterSnapshot::default() };
        let cluster = membership.cluster_snapshot();
        let uids: HashSet<_> = cluster.feeds.iter().map(|feed| &*feed.uid).collect();
        for counters in self.counters.take_removed(|uid| uids.contains(uid)) {
            self.add_node_aliases(&counters.into_series(""), removed);
        }
        removed.drop_gauges();
        cluster
    }
}
