//! `spanfeed run`: one feed, with its checkpoint in a file.

mod asked;
mod checkpoint;
mod monitor;
mod pins;
pub mod record;
mod resume;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use spanfeed_api::Listener;
use spanfeed_cluster::{FeedHold, tidb};
use spanfeed_core::metrics::Metrics;
use spanfeed_core::{Error, ErrorKind, Pins, Rate, Result, Ts};
use spanfeed_engine::{Ending, Feed, Spec, Status};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::asked::Asked;
use self::checkpoint::Saver;
use self::monitor::MonitorArgs;
use self::pins::FilePins;
use self::record::{Key, Record};
use crate::args::{ChangeArgs, KeyArgs, LimitArgs, PdArgs, Selection, SkipDdlArgs, When};
use crate::data_dir::DataDir;
use crate::existing::{self, Existing};
use crate::identity;
use crate::launch::{self, Launch};
use crate::sinks::Destination;
use crate::writing::Sign;
use crate::{allocator, gaps, logging, redo, signals, terminal};

/// The newest ts that a feed has delivered past its target ts.
const OVERSHOOT_PIN: &str = "overshoot";
const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Parser)]
pub struct Args {
    /// Where changes go: tikv://PD[,PD], kafka://BROKER[,BROKER]/TOPIC?protocol=..., mysql://USER:PASSWORD@HOST:PORT, redo://STORAGE or blackhole://
    #[arg(long, value_name = "URI")]
    sink_uri: String,
    /// Holds the checkpoint that a restart resumes from [default: one per feed under ~/.local/state/spanfeed]
    #[arg(long, value_name = "DIRECTORY")]
    data_dir: Option<PathBuf>,
    /// What a copy does with the keys or rows that a TiKV or MySQL target already has; only TiKV's can be replaced [default: refuse]
    #[arg(long, value_enum, ignore_case = true, requires = "copy")]
    existing: Option<Existing>,
    /// Resume although the target, the filter or the tables have changed, since the target holds their data so far
    #[arg(long)]
    target_has_data: bool,
    #[command(flatten)]
    skip_ddl: SkipDdlArgs,
    /// Changes a second, such as 5000, or bytes a second, such as 10MiB
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<Rate>,
    /// For how long the source keeps changes while the feed is down
    #[arg(long, value_name = "SECONDS", default_value_t = 86_400, value_parser = clap::value_parser!(u32).range(1..))]
    gc_ttl: u32,
    #[command(flatten)]
    monitor: MonitorArgs,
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
    listener: Option<Listener>,
    pins: Arc<FilePins>,
    data_dir: DataDir,
}

enum Prepared {
    Ready(Box<Ready>),
    /// It had reached its target ts before.
    Ended(Ending),
}

/// Returns the exit code.
pub async fn execute(mut args: Args) -> Result<i32> {
    logging::start(args.log_level);
    allocator::keep_freed(args.limits.memory);
    let (stop, mut is_restart) = (signals::stop_token(), false);
    loop {
        let error = match stop.run_until_cancelled(prepare(&args, is_restart)).await {
            None => return Ok(0),
            Some(Ok(Prepared::Ended(ending))) => return Ok(launch::exit_code(ending)),
            Some(Ok(Prepared::Ready(ready))) => {
                // An offset such as +10m must not count from each restart.
                let target_ts = ready.feed.spec.target_ts;
                args.changes.target_ts = (target_ts < Ts::MAX).then_some(When::At(target_ts));
                // It speaks of the target of this moment, and of none that takes its place.
                args.target_has_data = false;
                match ready.run(stop.clone()).await {
                    Err(error) if error.wants_restart() => error,
                    ended => return ended.map(launch::exit_code),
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

/// Makes every check before it stores anything.
async fn prepare(args: &Args, is_restart: bool) -> Result<Prepared> {
    let mut asked = Asked::reach(args, args.keys.select()?).await?;
    let path = match &args.data_dir {
        Some(path) => path.clone(),
        None => resume::default_path(args, &asked.identity, asked.destination.uri())?,
    };
    let data_dir = DataDir::lock(path)?;
    let listener = args.monitor.listen(&args.pd).await?;
    let stored = checkpoint::load(&data_dir)?;
    let is_new = stored.is_none();
    let id = stored.as_ref().map_or_else(launch::new_feed_id, |record| record.id.clone());
    let pins = Arc::new(FilePins::load(&data_dir, &id)?);
    let pinned = identity::load(&*pins).await?;
    if let Some(messages) = pinned.as_ref().and_then(|pinned| pinned.messages.as_ref())
        && asked.lacks_zone()
        && asked.identity.messages.as_ref().is_some_and(|asked| asked.zone != messages.zone)
    {
        asked = Asked::reach(args, args.keys.select_in(Some(&messages.zone))?).await?;
    }
    let Asked { selection, log, delivery, source, destination, mut identity } = asked;
    let (pd, now) = (source.client.pd().clone(), source.clock.last_reading());
    let mut record = match stored {
        Some(record) => {
            resume::check(args, &record, pinned.as_ref(), &identity, &data_dir)?;
            Record { key: Key::of(&identity), ..record }
        }
        None if args.target_has_data => {
            return Err(Error::invalid(format!(
                "--target-has-data resumes a feed, and {} holds none; give the feed's own --data-dir",
                data_dir.path().display()
            )));
        }
        None => new_record(args, id, Key::of(&identity), &selection, &destination, now).await?,
    };
    let target_ts = args.changes.target(&record.state, now)?;
    if record.state.progress.min() >= target_ts {
        tracing::info!(checkpoint = %record.state.progress.min(), "the feed has reached the target ts already");
        let newest = pins.get(OVERSHOOT_PIN).await?.and_then(|text| text.parse().ok()).map(Ts);
        let ending = Ending::Finished { overshoot: newest.filter(|&newest| newest > target_ts) };
        launch::warn_of_overshoot(ending);
        return Ok(Prepared::Ended(ending));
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
        peers: None,
        tables: selection.tables(Some(destination.uri()))?,
        spill: args.limits.spill(&data_dir.path().join("spill"))?,
    };
    let mut launch =
        Launch::new(&record.id, source.clone(), spec, record.state.clone(), args.limits.memory);
    launch.context.pins = pins.clone();
    if args.target_has_data {
        spanfeed_sink_kafka::accept_new_topics(&*pins).await?;
    }
    destination.bind(&mut identity.target).await?;
    let sink =
        redo::open_sink(&destination, log.as_ref(), &launch, &selection, &record.id, &identity)
            .await?;
    let position = sink.capabilities().position;
    gaps::refuse_later_target(record.target_ts, target_ts, position.as_ref())?;
    gaps::refuse_later_start(record.state.start_ts, position.as_ref())?;
    record.target_ts = Some(target_ts).filter(|&ts| ts < Ts::MAX);
    let gc_ttl = Duration::from_secs(args.gc_ttl.into());
    let mut hold = FeedHold::new(&pd, &record.id, &record.id, selection.mode, gc_ttl);
    let secure = async {
        hold.place(record.state.needs()).await?;
        refuse_import().await?;
        identity::store(&*pins, &identity).await?;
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
    Ok(Prepared::Ready(Box::new(Ready {
        feed,
        status,
        metrics,
        hold,
        sign,
        listener,
        pins,
        data_dir,
    })))
}

impl Ready {
    pub async fn run(self, stop: CancellationToken) -> Result<Ending> {
        let Self { feed, status, metrics, mut hold, sign, listener, pins, data_dir: _locked } =
            self;
        let mut beside = JoinSet::new();
        beside.spawn(terminal::show_status(status.clone(), metrics.sent().clone()));
        if let Some(listener) = listener {
            beside.spawn(monitor::serve(listener, metrics, status.clone()));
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
        if let Ending::Finished { overshoot: Some(newest) } = ending {
            pins.set(OVERSHOOT_PIN, &newest.to_string()).await?;
        }
        launch::warn_of_overshoot(ending);
        tracing::info!(%checkpoint, "{}", if ending == Ending::Stopped { "feed stopped" } else { "feed reached the target ts" });
        Ok(ending)
    }
}

async fn new_record(
    args: &Args,
    id: String,
    key: Key,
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
    let state = args.changes.first_state(selection.mode, selection.span.clone(), now)?;
    let replacing = args.existing == Some(Existing::Replace);
    Ok(Record { id, key, state, target_ts: None, replacing })
}
