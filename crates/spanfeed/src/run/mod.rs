//! `spanfeed run`: one feed, with its checkpoint in a file.

mod checkpoint;
pub mod record;

use std::path::PathBuf;
use std::time::Duration;

use futures::future::OptionFuture;
use spanfeed_api::monitor::{self, Health};
use spanfeed_api::shapes::Lock;
use spanfeed_cluster::{FeedHold, tidb};
use spanfeed_core::key::Readable;
use spanfeed_core::metrics::Metrics;
use spanfeed_core::sink::Delivery;
use spanfeed_core::{Error, ErrorKind, Rate, Result, Ts, Uri};
use spanfeed_engine::{Ending, Feed, Snapshot, Spec, Status};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::checkpoint::Saver;
use self::record::{Identity, Record};
use crate::args::{ChangeArgs, KeyArgs, LimitArgs, PdArgs, Selection, SkipDdlArgs, When};
use crate::data_dir::DataDir;
use crate::existing::{self, Existing};
use crate::launch::{self, Launch, Source};
use crate::sinks::{Destination, Scheme};
use crate::writing::Sign;
use crate::{allocator, gaps, logging, redo, signals, terminal};

const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Parser)]
pub struct Args {
    /// Where changes go: tikv://PD[,PD], kafka://BROKER[,BROKER]/TOPIC?protocol=..., mysql://USER:PASSWORD@HOST:PORT, redo://STORAGE or blackhole://
    #[arg(long, value_name = "URI")]
    sink_uri: String,
    /// Holds the checkpoint that a restart resumes from [default: one per feed under ~/.local/state/spanfeed]
    #[arg(long, value_name = "DIRECTORY")]
    data_dir: Option<PathBuf>,
    /// What a copy does with the keys or rows that a TiKV or MySQL target already has [default: refuse]
    #[arg(long, value_enum, ignore_case = true, requires = "copy")]
    existing: Option<Existing>,
    #[command(flatten)]
    skip_ddl: SkipDdlArgs,
    /// Changes a second, such as 5000, or bytes a second, such as 10MiB
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<Rate>,
    /// For how long the source keeps changes while the feed is down
    #[arg(long, value_name = "SECONDS", default_value_t = 86_400, value_parser = clap::value_parser!(u32).range(1..))]
    gc_ttl: u32,
    /// Serve /metrics and /health here
    #[arg(long, value_name = "HOST:PORT")]
    addr: Option<String>,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "info")]
    log_level: logging::Level,
    #[command(flatten)]
    pd: PdArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    changes: ChangeArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

/// A feed whose checkpoint is stored and whose changes the source is holding.
pub struct Ready {
    feed: Feed,
    pub status: Status,
    pub metrics: Metrics,
    hold: FeedHold,
    sign: Option<Sign>,
    listener: Option<TcpListener>,
    data_dir: DataDir,
}

pub async fn execute(mut args: Args) -> Result<()> {
    logging::start(args.log_level);
    allocator::keep_freed(args.limits.memory);
    let (stop, mut is_restart) = (signals::stop_token(), false);
    loop {
        let error = match stop.run_until_cancelled(prepare(&args, is_restart)).await {
            None | Some(Ok(None)) => return Ok(()),
            Some(Ok(Some(ready))) => {
                // An offset such as +10m must not count from each restart.
                let target_ts = ready.feed.spec.target_ts;
                args.changes.target_ts = (target_ts < Ts::MAX).then_some(When::At(target_ts));
                match ready.run(stop.clone()).await {
                    Err(error) if error.wants_restart() => error,
                    ended => return ended,
                }
            }
            Some(Err(error)) if is_restart && error.kind() == ErrorKind::Unavailable => error,
            Some(Err(error)) => return Err(error),
        };
        tracing::warn!("{error}; starting again from the checkpoint");
        is_restart = true;
        stop.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await;
    }
}

/// Makes every check before it stores anything. `None` if the feed has reached its target already.
async fn prepare(args: &Args, is_restart: bool) -> Result<Option<Ready>> {
    let mut selection = args.keys.select()?;
    args.skip_ddl.check(selection.mode)?;
    selection.skip_ddl(&args.skip_ddl.ts);
    let uri: Uri = args.sink_uri.parse()?;
    let scheme = Scheme::of(&uri);
    // TiKV tells its cluster's id. For the others addresses must stand in, or two targets would share a
    // default directory.
    let sink_hosts = match scheme {
        Scheme::Kafka => uri.addresses()?.to_vec(),
        Scheme::Mysql => uri.hosts().to_vec(),
        _ => Vec::new(),
    };
    let (log, tables) =
        (selection.file.consistent.settings(&uri, selection.mode)?, selection.tables(Some(&uri))?);
    let destination = Destination::connect(uri, selection.mode, selection.file.kafka()).await?;
    let usual =
        if log.is_some() { Delivery::Ordered } else { scheme.default_delivery(selection.mode) };
    let delivery = selection.delivery(args.changes.delivery(), usual)?;
    redo::refuse_eager(log.as_ref(), delivery)?;
    let archive = log.as_ref().filter(|_| destination.is_archive()).map(|log| log.storage.root());
    let source = Source::of(args.pd.connect().await?, &selection).await?;
    destination.refuse_overlap(&source.client).await?;
    let (pd, now) = (source.client.pd().clone(), source.clock.last_reading());

    let identity = Identity {
        cluster_id: pd.cluster_id().to_string(),
        mode: selection.mode,
        keyspace_id: source.client.keyspace().id(),
        start_key: hex::encode(&selection.span.start),
        end_key: hex::encode(selection.span.end.clone().unwrap_or_default()),
        filter: selection.file.filter.clone(),
        sink: archive.map_or_else(|| destination.identity(), |root| format!("redo {root}")),
    };
    let path = args
        .data_dir
        .clone()
        .map_or_else(|| DataDir::default_path(&identity.fingerprint(&sink_hosts)), Ok)?;
    let data_dir = DataDir::lock(path)?;
    let listener = OptionFuture::from(args.addr.as_deref().map(listen)).await.transpose()?;
    let stored = checkpoint::load(&data_dir)?;
    let is_new = stored.is_none();
    let mut record = match stored {
        Some(record) => check_resumable(record, &identity, &args.changes, &data_dir)?,
        None => new_record(args, identity, &selection, &destination, now).await?,
    };
    let target_ts = args.changes.target(&record.state, now)?;
    if record.state.progress.min() >= target_ts {
        tracing::info!(checkpoint = %record.state.progress.min(), "the feed has reached the target ts already");
        return Ok(None);
    }

    // An import that was forced past the marker does not stop a feed that runs, nor its restart.
    let refuse_import = async || {
        if is_restart { Ok(()) } else { tidb::refuse_import(&pd, selection.mode).await }
    };
    refuse_import().await?;
    if is_new {
        let needs_empty = args.changes.copy && args.existing.is_none();
        crate::tables::check(&source, &selection, &destination, record.state.needs(), needs_empty)
            .await?;
    }
    let spec = Spec {
        filter: selection.filter.clone(),
        delivery,
        target_ts,
        rate: args.rate_limit.into(),
        company: None,
        tables,
        spill: args.limits.spill(&data_dir.path().join("spill"))?,
    };
    let launch =
        Launch::new(&record.id, source.clone(), spec, record.state.clone(), args.limits.memory);
    let whole = selection.span.clone();
    let sink =
        redo::open_sink(&destination, log.as_ref(), &launch, &selection, &record.id, whole).await?;
    let position = sink.needs().position;
    gaps::refuse_later_target(record.target_ts, target_ts, position.as_ref())?;
    gaps::refuse_later_start(record.state.start_ts, position.as_ref())?;
    record.target_ts = Some(target_ts).filter(|&ts| ts < Ts::MAX);
    let gc_ttl = Duration::from_secs(args.gc_ttl.into());
    let mut hold = FeedHold::new(&pd, &record.id, &record.id, selection.mode, gc_ttl);
    let secure = async {
        hold.place(record.state.needs()).await?;
        refuse_import().await?;
        checkpoint::store(&data_dir, &record).await
    };
    if let Err(error) = secure.await {
        if is_new || error.kind() == ErrorKind::Lost {
            launch::end_hold(hold.release()).await;
        }
        return Err(error);
    }
    tracing::info!(feed = record.id, data_dir = %data_dir.path().display(), "{}", if is_new { "new feed" } else { "resuming" });
    launch::warn_of_value_filter(&selection);

    if let Some(target) = destination.tikv().filter(|_| record.replacing) {
        let snapshot = source.client.at(record.state.copy_ts);
        existing::delete_extra(&snapshot, target, &selection.span, &selection.filter, !is_new)
            .await?;
    }
    // The feed's first checkpoint stores this, before anything is copied.
    record.replacing = false;
    let sign =
        OptionFuture::from(destination.tikv().map(|target| Sign::put_up(&pd, target, &record.id)))
            .await
            .transpose()?;
    let (status, metrics) = (launch.status.clone(), launch.context.metrics.clone());
    let feed =
        launch.feed(sink, Box::new(Saver(data_dir.clone(), record)), Some(hold.gc().clone()));
    Ok(Some(Ready { feed, status, metrics, hold, sign, listener, data_dir }))
}

impl Ready {
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let Self { feed, status, metrics, mut hold, sign, listener, data_dir: _locked } = self;
        let mut beside = JoinSet::new();
        beside.spawn(terminal::show_status(status.clone(), metrics.sent().clone()));
        if let Some(listener) = listener {
            let status = status.clone();
            beside.spawn(monitor::serve(listener, metrics, move || {
                let Snapshot { checkpoint, resolved, lag, copied } = status.snapshot();
                let lock = status.blocker().map(|lock| Lock {
                    key: Readable(&lock.key).to_string(),
                    start_ts: lock.start_ts.to_string(),
                    age_seconds: lock.age.as_secs_f64(),
                });
                Health { checkpoint, resolved, lag_seconds: lag.as_secs_f64(), copied, lock }
            }));
        }
        let ending = tokio::select! {
            ending = launch::spawn(feed, stop) => ending,
            Some(never) = OptionFuture::from(sign.as_ref().map(Sign::keep_up)) => match never {},
            never = hold.keep_marked() => match never {},
        };
        beside.shutdown().await;
        OptionFuture::from(sign.map(Sign::take_down)).await;
        if ending.as_ref().map_or_else(
            |error| error.kind() == ErrorKind::Lost,
            |ending| *ending != Ending::Stopped,
        ) {
            launch::end_hold(hold.release()).await;
        }
        let (ending, checkpoint) = (ending?, status.snapshot().checkpoint);
        launch::warn_of_overshoot(ending);
        tracing::info!(%checkpoint, "{}", if ending == Ending::Stopped { "feed stopped" } else { "feed reached the target ts" });
        Ok(())
    }
}

async fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| Error::invalid(format!("cannot listen on --addr {address}: {error}")))?;
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving metrics and health on http://{address}");
    }
    Ok(listener)
}

async fn new_record(
    args: &Args,
    identity: Identity,
    selection: &Selection,
    destination: &Destination,
    now: Ts,
) -> Result<Record> {
    match (destination.tikv(), args.existing) {
        (Some(target), None) if args.changes.copy => {
            existing::refuse_any(target, &selection.span, &selection.filter).await?
        }
        (None, Some(Existing::Replace)) => {
            return Err(Error::invalid("--existing replace needs a tikv:// sink"));
        }
        _ => {}
    }
    let state = args.changes.first_state(selection.mode, selection.span.clone(), now);
    let replacing = args.existing == Some(Existing::Replace);
    Ok(Record { id: launch::new_feed_id(), identity, state, target_ts: None, replacing })
}

/// The command that started a feed also resumes it. One that asks for another start is refused,
/// not ignored; an offset such as `-10m` means another ts each time, and so cannot be compared.
fn check_resumable(
    record: Record,
    asked: &Identity,
    changes: &ChangeArgs,
    data_dir: &DataDir,
) -> Result<Record> {
    let began = || match record.state.start_ts {
        Ts::ZERO => "another feed: it began with --copy".to_owned(),
        start_ts => format!("another feed: it began at ts {start_ts}, without a copy"),
    };
    let other_start = match changes.start_ts {
        Some(When::At(start_ts)) => start_ts != record.state.start_ts,
        _ => changes.copy && record.state.start_ts != Ts::ZERO,
    };
    match record.identity.difference(asked).or_else(|| other_start.then(began)) {
        None => Ok(record),
        Some(what) => Err(Error::invalid(format!(
            "the data directory {} belongs to {what}; give a new feed a --data-dir of its own",
            data_dir.path().display()
        ))),
    }
}
