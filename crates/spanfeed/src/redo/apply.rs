//! `redo apply`: makes every check, and then replays.

use std::path::PathBuf;

use spanfeed_core::identity::Target;
use spanfeed_core::{Error, ErrorKind, Keyspace, Result, Ts, Uri};
use spanfeed_redo::{Bookmark, Depth, Log, Manifest, Origin};
use spanfeed_sink::{Context, Delivery};
use tokio::time::{Instant, sleep_until};

use super::inspect::size;
use super::replay::{BOOKMARK, Replay};
use super::restore::Scope;
use super::{Until, resolve, route};
use crate::args::{SkipDdlArgs, When};
use crate::config::FeedFile;
use crate::data_dir::DataDir;
use crate::sinks::{self, Destination, Scheme, lone_context, skip_ddl};
use crate::terminal::{Meter, say};

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Args {
    /// The target, as for `run --sink-uri`
    #[arg(long, value_name = "URI")]
    sink_uri: String,
    /// Restore an empty target to this: latest, a ts, a date and time, or an offset such as -10m
    /// [default: mend the feed's own target, from its checkpoint to the latest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    until: Option<Until>,
    /// The target already holds the source's data as of this ts, from a backup say
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    start_ts: Option<When>,
    /// Go on past the newest true cut, although some keys may then be older than the rest
    #[arg(long)]
    inexact: bool,
    /// Restore although the target has keys in the range [default: refuse]
    #[arg(long, value_enum, ignore_case = true, requires = "until")]
    existing: Option<Existing>,
    /// Mend another target than the feed's own, which holds all that the feed has delivered
    #[arg(long, conflicts_with_all = ["until", "start_ts"])]
    target_has_data: bool,
    #[command(flatten)]
    skip_ddl: SkipDdlArgs,
    /// Holds how far it has got [default: one per log and target under ~/.local/state/spanfeed]
    #[arg(long, value_name = "DIRECTORY")]
    data_dir: Option<PathBuf>,
    /// A feed's TOML file, for the settings of a Kafka sink
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Existing {
    /// Write over them, and leave those that the log lacks
    Keep,
}

pub async fn execute(log: &Log, args: Args, memory_bytes: usize, zone: Option<&str>) -> Result<()> {
    let (began, manifest) = (Instant::now(), log.manifest().await?);
    args.skip_ddl.check(manifest.feed.mode)?;
    let origin = route::origin(&manifest, args.until.is_some(), args.start_ts.and_then(resolve))?;
    let asked = args.until.and_then(Until::ts);
    let goal = route::goal(log, &manifest, origin, asked, args.inexact).await?;

    let file = FeedFile::load(manifest.feed.mode, args.config.as_deref(), zone)?;
    let uri: Uri = args.sink_uri.parse()?;
    let scheme = Scheme::of(&uri);
    let hosts = if scheme == Scheme::Tikv { String::new() } else { uri.hosts().join(",") };
    // Nothing that a blackhole takes is worth remembering.
    let remembers = scheme != Scheme::Blackhole || args.data_dir.is_some();
    let destination = Destination::connect(uri, manifest.feed.mode, file.kafka()).await?;
    let mut target = destination.target().await?;
    let is_database = matches!(scheme, Scheme::Tikv | Scheme::Mysql);
    if matches!(origin, Origin::Sink { .. }) && is_database && !args.target_has_data {
        refuse_other_target(&manifest, &destination, &target).await?;
    }
    destination.bind(&mut target).await?;
    let mut fresh = Bookmark::new(&manifest, format!("{} {hosts}", sinks::label(&target)), origin);
    fresh.target_id = target.id;
    if scheme == Scheme::Mysql {
        fresh.restore_id = Some(crate::launch::new_feed_id());
    }
    let default_path = || DataDir::default_path(&format!("redo-{}", fresh.fingerprint()));
    let lock = || DataDir::lock(args.data_dir.clone().map_or_else(default_path, Ok)?);
    let data_dir = remembers.then(lock).transpose()?;
    let earlier = data_dir.as_ref().map(|it| load(it, &fresh)).transpose()?.flatten();
    let may_be_late = earlier.is_some() || matches!(origin, Origin::Sink { .. });
    let scope = Scope::of(log, &manifest, origin, goal, &destination, memory_bytes).await?;
    let mut bookmark = scope.start(fresh, earlier, args.existing.is_some()).await?;
    if bookmark.bound > goal {
        return Err(Error::invalid(format!(
            "an earlier apply has written changes up to ts {} to this target, so it cannot go back to {}; \
             empty the target, or drop its databases, and start again",
            bookmark.bound.described(),
            goal.described()
        )));
    }
    if bookmark.through < manifest.floor && bookmark.base_ts != Some(manifest.floor) {
        return Err(Error::invalid(
            "the log has been compacted past the point where an earlier apply stopped; empty the target \
             and start again",
        ));
    }
    bookmark.bound = goal;

    let mut base = Vec::new();
    if bookmark.through < manifest.floor {
        base.extend(log.base(&manifest).await?.into_iter().skip(bookmark.base_files));
    }
    let files = log.catalog(&manifest, bookmark.through.max(manifest.floor), goal).await?.files;
    let all = [&base[..], &files].concat();
    let meter = Meter::new("checking", size(&all));
    let count =
        |file: &spanfeed_redo::Entry, checked: Result<()>| checked.map(|()| meter.add(file.bytes));
    let checked = log.check(&all, Depth::Bytes, memory_bytes, count).await;
    drop(meter);
    let refuse_running = async || refuse_running(log, &manifest, origin, &destination).await;
    if let Err(error) = checked {
        return refuse_running().await.and(Err(error));
    }

    let context = context(&manifest, &bookmark, &destination, memory_bytes);
    let sink = skip_ddl(destination.open(&context).await?, &args.skip_ddl.ts);
    let needs = sink.capabilities();
    if let Some(position) = needs.position.map(|it| it.min()).filter(|&position| position > goal) {
        return Err(Error::invalid(format!(
            "the target is at ts {} already, which is past {}",
            position.described(),
            goal.described()
        )));
    }
    if let Some(wait) = needs.late_writes.filter(|_| may_be_late && !all.is_empty()) {
        tracing::info!("waiting up to {wait:?}, until no write of a dead process can land");
        sleep_until(began + wait).await;
    }
    refuse_running().await?;

    tracing::info!(after = %bookmark.through, through = %goal, files = all.len(), "applying");
    let replay = Replay {
        log,
        context: &context,
        mode: manifest.feed.mode,
        memory_bytes,
        data_dir: data_dir.clone(),
        bookmark,
    };
    let changes = replay.run(sink, base, files).await.map_err(|error| match error.kind() {
        ErrorKind::Unavailable => Error::unavailable(format!("{error}; the same command resumes")),
        _ => error,
    })?;
    if let Some(data_dir) = &data_dir {
        scope.note_end(data_dir).await?;
    }
    say(format_args!("applied {changes} changes; the target is at ts {}", goal.described()));
    Ok(())
}

fn load(data_dir: &DataDir, fresh: &Bookmark) -> Result<Option<Bookmark>> {
    let path = data_dir.path().join(BOOKMARK);
    let refuse = |what: &str| {
        Error::invalid(format!("{} {what}; remove it, or give another --data-dir", path.display()))
    };
    match data_dir.read(BOOKMARK)?.map(|bytes| Bookmark::decode(&bytes)) {
        Some(Err(what)) => Err(refuse(&what)),
        Some(Ok(found)) if found.fingerprint() != fresh.fingerprint() => {
            Err(refuse("belongs to another log or target"))
        }
        // Another server has taken that address.
        Some(Ok(found)) if found.target_id.is_some() && found.target_id != fresh.target_id => {
            Ok(None)
        }
        found => Ok(found.and_then(Result::ok)),
    }
}

/// Mending writes only what follows the feed's checkpoint, which is of no use to another target.
async fn refuse_other_target(
    manifest: &Manifest,
    destination: &Destination,
    asked: &Target,
) -> Result<()> {
    let why = match (&manifest.feed.whole, destination.mysql()) {
        (Some(feed), _) => feed.target.difference(asked).map(|it| it.to_string()),
        // The log does not name its target, but a copy leaves its DDL in the ledger there.
        (None, Some(server))
            if manifest.start_ts == Ts::ZERO && manifest.checkpoint() > Ts::ZERO =>
        {
            let is_unknown = server.last_ddl(&manifest.feed.id).await?.is_none();
            is_unknown.then(|| "its ledger has no DDL of this feed".to_owned())
        }
        (None, _) => None,
    };
    let Some(why) = why else { return Ok(()) };
    Err(Error::invalid(format!(
        "this is not the feed's own target: {why}. Restore it with --until latest, or say \
         --target-has-data if it holds the source's data as of ts {}",
        manifest.checkpoint().described()
    )))
}

/// Mends a target from a log that TiCDC wrote.
pub async fn execute_ticdc(
    log: &spanfeed_redo::TicdcLog,
    args: Args,
    memory_bytes: usize,
    zone: Option<&str>,
) -> Result<()> {
    if args.until.is_some() || args.start_ts.is_some() {
        return Err(Error::invalid(
            "a log of TiCDC can only mend its own target, so --until and --start-ts do not apply",
        ));
    }
    let zone = spanfeed_schema::Zone::named(zone.unwrap_or_default())?;
    let destination = crate::tables::connect(args.sink_uri.parse()?, &zone).await?;
    let id = format!("ticdc-{}-{}", log.feed, log.checkpoint);
    crate::tables::gather(
        &destination,
        id,
        &args.skip_ddl.ts,
        memory_bytes,
        async |mut row_sorter| {
            log.read(&zone, &args.skip_ddl.ts, &mut row_sorter).await?;
            row_sorter
                .release(log.resolved)
                .confirmed()
                .await
                .then_some(())
                .ok_or_else(|| Error::unavailable("the sink gave up"))
        },
    )
    .await?;
    say(format_args!(
        "Apply redo log successfully; the target is at ts {}",
        log.resolved.described()
    ));
    Ok(())
}

fn context(
    manifest: &Manifest,
    bookmark: &Bookmark,
    destination: &Destination,
    memory_bytes: usize,
) -> Context {
    let feed = &manifest.feed;
    // A copy has one ts, and is no transaction. Nobody reads a target while it is being filled.
    let fills = bookmark.origin == Origin::Empty || bookmark.through < feed.copy_ts;
    let delivery =
        if fills && destination.tikv().is_some() { Delivery::Eager } else { Delivery::Ordered };
    let id = bookmark.sink_id();
    let keyspace = Keyspace::raw(feed.keyspace_id).in_mode(feed.mode);
    lone_context(&id, manifest.logged.span(), keyspace, delivery, memory_bytes / 4)
}

async fn refuse_running(
    log: &Log,
    before: &Manifest,
    origin: Origin,
    destination: &Destination,
) -> Result<()> {
    let could_race = matches!(origin, Origin::Sink { .. })
        && (destination.tikv().is_some() || destination.mysql().is_some());
    if could_race && log.manifest().await?.serial != before.serial {
        return Err(Error::invalid(
            "the feed is still writing its log, and so perhaps this target; stop it first",
        ));
    }
    Ok(())
}
