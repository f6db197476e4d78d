//! `spanfeed server`: one node of a cluster.

mod fenced;
mod membership;
mod secret_runner;
mod settings;
mod shares;
mod spill_dir;
mod tikv_cdc_settings;
mod watchers;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spanfeed_api::metrics::NodeMetrics;
use spanfeed_api::{Client, Listener, Site};
use spanfeed_cluster::{Config, Etcd, Member, Metadata, Observer, Policy};
use spanfeed_core::{ErrorKind, Result};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::membership::Joined;
use self::secret_runner::SecretRunner;
pub use self::settings::Args;
use self::settings::Settings;
pub use self::shares::Shares;
use self::spill_dir::SpillDir;
pub use self::watchers::Watchers;
pub use self::worker::Worker;
use crate::admin::NodeBackend;
use crate::logging::LogFile;
use crate::{logging, signals, version};

/// For a PD that is starting at the same time. Once it has joined, a node outlasts any outage.
const JOIN_PATIENCE: Duration = Duration::from_secs(30);
const JOIN_PAUSE: Duration = Duration::from_secs(1);

pub async fn execute(args: Args) -> Result<()> {
    let mut settings = args.settle()?;
    let file = settings.log_file.take().map(|(path, rotation)| LogFile::open(path, rotation));
    let is_in_file = file.is_some();
    settings.log_format.into_iter().for_each(logging::choose_format);
    logging::start_for_server(settings.log_level, file.transpose()?);
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(
        release = %version::RELEASE,
        pd = %settings.pd.pd.join(","),
        addr = %settings.addr,
        gc_ttl = ?settings.gc_ttl,
        lease = ?settings.lease,
        memory = %ByteSize(settings.limits.memory as u64),
        "node starting"
    );
    let outcome = serve(&settings, signals::stop_token()).await;
    match &outcome {
        Ok(()) => tracing::info!("node stopped"),
        Err(error) if is_in_file => tracing::error!(%error, "node failed"),
        Err(_) => {}
    }
    outcome
}

/// A node inside another command, whose logs and signals are that command's.
pub async fn embed(args: Args, stop: CancellationToken) -> Result<()> {
    serve(&args.settle()?, stop).await
}

/// Whatever can be refused is refused before the cluster hears of this node.
async fn serve(settings: &Settings, stop: CancellationToken) -> Result<()> {
    raise_descriptor_limit();
    let spill_dir = SpillDir::claim(settings.data_dir.as_deref())?;
    let spill = settings.limits.spill(spill_dir.path())?;
    let listener = Listener::bind(&settings.addr, &settings.admission).await?;
    let client = Client::new(&settings.admission.credentials)?;
    let address = match settings.advertise_addr.strip_suffix(":0") {
        Some(host) => format!("{host}:{}", listener.address().port()),
        None => settings.advertise_addr.clone(),
    };
    tracing::info!(advertised = %address, "listening on {}", listener.address());

    let etcd = if settings.etcd.is_empty() { &settings.pd.pd } else { &settings.etcd };
    let metrics = Arc::new(NodeMetrics::new(address.clone(), etcd.join(",")));
    let site = Site::new(metrics.clone());
    tokio::spawn(listener.serve(site.clone(), address.clone()));
    let Some(joined) = stop.run_until_cancelled(join(settings, &address, &metrics)).await else {
        return Ok(());
    };
    let (metadata, member) = joined?;
    let pd = metadata.etcd().pd().clone();
    let clock = pd.clock().await?;
    let joined = Joined { member: member.clone(), clock: clock.clone() };
    crate::allocator::keep_freed(settings.limits.memory);
    let shares = Shares::new(settings.limits.memory, spill);
    let watchers = Watchers(shares.clone());
    let backend =
        Arc::new(NodeBackend::new(metadata, member.clone(), watchers, settings.secrets.clone()));
    let set_level = |name: &str| name.parse().map(logging::set_level).is_ok();
    site.open(spanfeed_api::router(backend.clone(), client, set_level));
    let (place, leaving) = (member.clone(), stop.clone());
    site.readiness.follow(move || match (leaving.is_cancelled(), place.has_lease()) {
        (true, _) => Some("it is handing over its spans"),
        (false, false) => Some("it has lost its lease in etcd"),
        (false, true) => None,
    });

    let worker = Arc::new(Worker::new(pd, shares, metrics.clone(), settings.zone.clone()));
    let worker = Arc::new(SecretRunner { inner: worker, secrets: settings.secrets.clone() });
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
        let metadata = Metadata::new(Etcd::new(
            &settings.pd.connect().await?,
            &settings.etcd,
            Some(observer),
        )?);
        let scheduler = &settings.scheduler;
        let config = Config {
            address: address.into(),
            release: version::RELEASE.into(),
            lease: settings.lease,
            gc_ttl: settings.gc_ttl,
            zone: spanfeed_schema::Zone::named(&settings.zone)?.id().ok(),
            policy: Policy {
                split_regions: scheduler.split_regions.into(),
                hot_load: scheduler.hot_load,
            },
            schedule_seconds: metrics.schedule_seconds.clone(),
        };
        Result::<_>::Ok((metadata.clone(), Arc::new(Member::join(metadata, config).await?)))
    };
    let deadline = Instant::now() + JOIN_PATIENCE;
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
