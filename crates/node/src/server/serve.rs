//! A node's life, from its port to its place in the cluster.

use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spanfeed_api::metrics::NodeMetrics;
use spanfeed_api::{Client, Listener, NodeService};
use spanfeed_capture::spill;
use spanfeed_cluster::{Config, Etcd, Member, Metadata, Observer};
use spanfeed_core::{ErrorKind, Result};
use spanfeed_feed::table_states::DirectoryCache;
use spanfeed_sink::Connectors;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::backend::NodeBackend;
use super::membership::Joined;
use super::secret_runner::SecretRunner;
use super::settings::Settings;
use super::shares::Shares;
use super::spill_dir::SpillDir;
use super::tables::NodeTables;
use super::users::TidbUsers;
use super::watchers::Watchers;
use super::worker::Worker;
use crate::admin::Admin;
use crate::version;

/// For a PD that is starting at the same time. Once it has joined, a node outlasts any outage.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);
const JOIN_PAUSE: Duration = Duration::from_secs(1);

/// Whatever can be refused is refused before the cluster hears of this node.
/// `set_log_level` returns whether it knows the name.
pub async fn serve(
    settings: &Settings,
    connectors: Connectors,
    set_log_level: fn(&str) -> bool,
    stop: CancellationToken,
) -> Result<()> {
    raise_descriptor_limit();
    let spill_dir = SpillDir::claim(settings.data_dir.as_deref())?;
    let spill = spill::prepare(spill_dir.path(), settings.disk_bytes)?;
    let listener = Listener::bind(&settings.addr, &settings.admission).await?;
    let client = Client::new(&settings.admission.credentials)?;
    let address = match settings.advertise_addr.strip_suffix(":0") {
        Some(host) => format!("{host}:{}", listener.address().port()),
        None => settings.advertise_addr.clone(),
    };
    tracing::info!(advertised = %address, "listening on {}", listener.address());

    let etcd = if settings.etcd.is_empty() { &settings.pd.endpoints } else { &settings.etcd };
    let metrics = Arc::new(NodeMetrics::new(address.clone(), etcd.join(",")));
    let service = NodeService::new(metrics.clone());
    tokio::spawn(listener.serve(service.clone(), address.clone()));
    let Some(joined) = stop.run_until_cancelled(join(settings, &address, &metrics)).await else {
        return Ok(());
    };
    let (metadata, member) = joined?;
    let pd = metadata.etcd().pd().clone();
    let clock = pd.clock().await?;
    let joined = Joined { member: member.clone(), clock: clock.clone() };
    let shares = Shares::new(settings.memory_bytes, spill);
    let watchers = Watchers(shares.clone());
    let users = TidbUsers::required(&settings.allowed_users, &pd, &connectors);
    let worker = Arc::new(Worker::new(
        pd,
        shares,
        metrics.clone(),
        settings.zone.clone(),
        connectors.clone(),
    ));
    let tables = Arc::new(NodeTables {
        metadata: metadata.clone(),
        connectors: connectors.clone(),
        client: client.clone(),
        address: address.clone(),
        running: worker.running.clone(),
        directories: DirectoryCache::default(),
    });
    let admin = Admin::new(metadata, settings.secrets.clone(), connectors.clone());
    let cluster_id = settings.cluster_id.clone();
    let backend = Arc::new(NodeBackend::new(admin, member.clone(), cluster_id, address, watchers));
    service.open(spanfeed_api::router(backend.clone(), tables, client, users, set_log_level));
    let membership = member.clone();
    let leaving = stop.clone();
    service.readiness.follow(move || match (leaving.is_cancelled(), membership.has_lease()) {
        (true, _) => Some("it is handing over its spans"),
        (false, false) => Some("it has lost its lease in etcd"),
        (false, true) => None,
    });

    let worker =
        Arc::new(SecretRunner { inner: worker, secrets: settings.secrets.clone(), connectors });
    tokio::select! {
        never = metrics.follow(Box::new(joined)) => match never {},
        never = backend.keep_history(clock) => match never {},
        () = member.run(worker, &stop) => Ok(()),
    }
}

async fn join(
    settings: &Settings,
    address: &str,
    metrics: &Arc<NodeMetrics>,
) -> Result<(Metadata, Arc<Member>)> {
    let attempt = || async {
        let counts = metrics.clone();
        let observer: Observer =
            Box::new(move |it| counts.count_etcd_request(it.kind, it.bytes, it.took));
        let etcd = Etcd::new(&settings.pd.connect().await?, &settings.etcd, Some(observer))?;
        let metadata = Metadata::new(etcd, &settings.cluster_id);
        let config = Config {
            address: address.into(),
            release: version::RELEASE.into(),
            lease: settings.lease,
            gc_ttl: settings.gc_ttl,
            zone: spanfeed_schema::Zone::named(&settings.zone)?.id().ok(),
            policy: settings.policy,
            schedule_seconds: metrics.schedule_seconds.clone(),
        };
        Result::<_>::Ok((metadata.clone(), Arc::new(Member::join(metadata, config).await?)))
    };
    let deadline = Instant::now() + JOIN_TIMEOUT;
    loop {
        match attempt().await {
            Err(error) if error.kind() == ErrorKind::Unavailable && Instant::now() < deadline => {
                tracing::warn!(%error, "cannot join the cluster yet");
                sleep(JOIN_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

/// Every Go program does this, so a unit file written for TiKV-CDC may rely on it.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
