//! `redo apply`: makes every check, and then replays.

use spanfeed_capture::new_feed_id;
use spanfeed_core::identity::Target;
use spanfeed_core::{Error, ErrorKind, Keyspace, Mode, Result, Span, Ts};
use spanfeed_engine::skip_ddl;
use spanfeed_feed::identity::target_label;
use spanfeed_feed::{DataDir, FeedSpec, Selection, check_skipped_ddl, file};
use spanfeed_redo::{Bookmark, Depth, FileEntry, Log, Manifest, Origin, TicdcLog};
use spanfeed_sink::{Connectors, Context, Delivery, Destination, TargetKind};
use tokio::time::{Instant, sleep_until};

use crate::log::size;
use crate::options::ApplyOptions;
use crate::replay::{BOOKMARK, Replay};
use crate::restore::Scope;
use crate::{downstream, route};

pub struct Applied {
    pub changes: u64,
    /// The moment of the source that the target is at.
    pub ts: Ts,
}

/// One apply, once its target has been reached.
struct Apply<'a> {
    log: &'a Log,
    manifest: &'a Manifest,
    options: &'a ApplyOptions,
    spec: &'a FeedSpec,
    destination: &'a dyn Destination,
    origin: Origin,
    goal: Ts,
}

pub async fn apply(connectors: &Connectors, log: &Log, options: &ApplyOptions) -> Result<Applied> {
    let began = Instant::now();
    let manifest = &log.manifest().await?;
    check_skipped_ddl(manifest.feed.mode, &options.skipped_ddl_ts)?;
    let origin = route::origin(manifest, options.restores, options.start_ts)?;
    let goal = route::goal(log, manifest, origin, options.until, options.inexact).await?;
    let spec = &spec(connectors, manifest.feed.mode, options)?;
    let destination = spec.connect(None).await?;
    let apply = Apply { log, manifest, options, spec, destination: &*destination, origin, goal };
    let changes = apply.run(began).await?;
    report_unfinished_copy(manifest, goal)?;
    Ok(Applied { changes, ts: goal })
}

/// The other tables are applied all the same, since after a disaster there is no later ts to go to.
fn report_unfinished_copy(manifest: &Manifest, goal: Ts) -> Result<()> {
    let periods = manifest.copy_periods.iter().filter(|period| period.contains(goal));
    let Some(since) = periods.map(|period| period.since).min() else { return Ok(()) };
    Err(Error::invalid(format!(
        "the target is at ts {}, but the tables that the feed was copying then lack rows. All were \
         whole at ts {}. Each copy begins with a statement that ends in `spanfeed: copy begins`",
        goal.described(),
        since.previous().described()
    )))
}

/// Repairs a target from a log that TiCDC wrote.
pub async fn apply_ticdc(
    connectors: &Connectors,
    log: &TicdcLog,
    options: &ApplyOptions,
) -> Result<()> {
    if options.restores || options.start_ts.is_some() {
        return Err(Error::invalid(
            "a log of TiCDC can only repair its own target, so --until and --start-ts do not apply",
        ));
    }
    let uri = options.sink_uri.clone();
    let spec = downstream::spec(connectors, uri, Mode::Table, options.zone.as_deref())?;
    let destination = spec.connect(None).await?;
    let id = format!("ticdc-{}-{}", log.feed, log.checkpoint);
    let skipped_ts = &options.skipped_ddl_ts;
    downstream::write_sorted(
        &*destination,
        id,
        skipped_ts,
        options.memory_bytes,
        async |mut sorter| {
            log.read(&spec.options.zone, skipped_ts, &mut sorter).await?;
            if !sorter.release(log.resolved).confirmed().await {
                return Err(Error::unavailable("the sink gave up"));
            }
            Ok(())
        },
    )
    .await
}

/// Of the feed's file only the sink's settings count: the log has chosen the changes already.
fn spec(connectors: &Connectors, mode: Mode, options: &ApplyOptions) -> Result<FeedSpec> {
    let mut file = file::load(mode, options.config.as_deref(), options.zone.as_deref())?;
    file.filter = Default::default();
    file.consistent = Default::default();
    let selection = Selection::new(mode, None, &Span::all(), file)?;
    Ok(FeedSpec::new(connectors, selection, options.sink_uri.clone(), Some(Delivery::Ordered))?)
}

impl Apply<'_> {
    /// Returns how many changes it applied.
    async fn run(&self, began: Instant) -> Result<u64> {
        let Self { log, manifest, options, origin, goal, .. } = *self;
        let memory_bytes = options.memory_bytes;
        let fresh = self.fresh_bookmark().await?;
        let data_dir = self.lock_data_dir(&fresh)?;
        let earlier = match &data_dir {
            Some(data_dir) => load(data_dir, &fresh)?,
            None => None,
        };
        let may_be_late = earlier.is_some() || matches!(origin, Origin::Sink { .. });
        let store = self.destination.store();
        let scope = Scope::of(log, manifest, origin, goal, store, memory_bytes).await?;
        let mut bookmark = scope.start(fresh, earlier, options.keeps_existing).await?;
        self.refuse_unreachable_goal(&bookmark)?;
        bookmark.bound = goal;

        let mut base = Vec::new();
        if bookmark.through < manifest.floor {
            base.extend(log.base(manifest).await?.into_iter().skip(bookmark.base_files));
        }
        log.refuse_skipped_removals(&base, &options.skipped_ddl_ts, memory_bytes / 2).await?;
        let files = log.catalog(manifest, bookmark.through.max(manifest.floor), goal).await?.files;
        let all = [&base[..], &files].concat();
        self.check_files(&all).await?;

        let context = self.context(&bookmark);
        let sink = skip_ddl(self.destination.open(&context).await?, &options.skipped_ddl_ts);
        let capabilities = sink.capabilities();
        if let Some(position) = capabilities.position.map(|it| it.min())
            && position > goal
        {
            return Err(Error::invalid(format!(
                "the target is at ts {} already, which is past {}",
                position.described(),
                goal.described()
            )));
        }
        if let Some(wait) = capabilities.late_writes
            && may_be_late
            && !all.is_empty()
        {
            tracing::info!("waiting up to {wait:?}, until no write of a dead process can land");
            sleep_until(began + wait).await;
        }
        self.refuse_running_feed().await?;

        tracing::info!(after = %bookmark.through, through = %goal, files = all.len(), "applying");
        let replay = Replay {
            log,
            context: &context,
            mode: manifest.feed.mode,
            memory_bytes,
            data_dir: data_dir.clone(),
            progress: options.progress,
            bookmark,
        };
        let changes = replay.run(sink, base, files).await.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => {
                Error::unavailable(format!("{error}; the same command resumes"))
            }
            _ => error,
        })?;
        if let Some(data_dir) = &data_dir {
            scope.note_end(data_dir).await?;
        }
        Ok(changes)
    }

    /// That of an apply that has written nothing. This binds the target.
    async fn fresh_bookmark(&self) -> Result<Bookmark> {
        let sink = &self.spec.properties;
        let mut target = Target { id: self.destination.id().await?, ..self.spec.target.clone() };
        if self.repairs_database() && !self.options.target_has_data {
            self.refuse_other_target(&target).await?;
        }
        self.destination.bind(&mut target).await?;
        let name = format!("{} {}", target_label(&target, sink), sink.directory_hosts.join(","));
        let mut bookmark = Bookmark::new(self.manifest, name, self.origin);
        bookmark.target_id = target.id;
        if self.destination.store().tables().is_some() {
            bookmark.restore_id = Some(new_feed_id());
        }
        Ok(bookmark)
    }

    fn lock_data_dir(&self, fresh: &Bookmark) -> Result<Option<DataDir>> {
        let path = match &self.options.data_dir {
            Some(path) => path.clone(),
            // Nothing that such a sink takes is worth remembering.
            None if self.spec.properties.kind == TargetKind::Nothing => return Ok(None),
            None => DataDir::default_path(&format!("redo-{}", fresh.fingerprint()))?,
        };
        DataDir::lock(path).map(Some)
    }

    fn repairs_database(&self) -> bool {
        matches!(self.origin, Origin::Sink { .. })
            && self.spec.properties.kind == TargetKind::Database
    }

    /// A repair writes only what follows the feed's checkpoint, which is of no use to another target.
    async fn refuse_other_target(&self, asked: &Target) -> Result<()> {
        let manifest = self.manifest;
        let has_copied = manifest.start_ts == Ts::ZERO && manifest.checkpoint() > Ts::ZERO;
        let why = match (&manifest.feed.whole, self.destination.store().tables()) {
            (Some(feed), _) => feed.target.difference(asked).map(|it| it.to_string()),
            // The log does not name its target, but a copy leaves its DDL in the journal there.
            (None, Some(tables)) if has_copied => {
                let is_unknown = tables.replay_floor(&manifest.feed.id).await?.is_none();
                is_unknown.then(|| "its journal has no DDL of this feed".to_owned())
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

    fn refuse_unreachable_goal(&self, bookmark: &Bookmark) -> Result<()> {
        if bookmark.bound > self.goal {
            return Err(Error::invalid(format!(
                "an earlier apply has written changes up to ts {} to this target, so it cannot go back to {}; \
                 empty the target, or drop its databases, and start again",
                bookmark.bound.described(),
                self.goal.described()
            )));
        }
        let floor = self.manifest.floor;
        if bookmark.through < floor && bookmark.base_ts != Some(floor) {
            return Err(Error::invalid(
                "the log has been compacted past the point where an earlier apply stopped; empty the target \
                 and start again",
            ));
        }
        Ok(())
    }

    async fn check_files(&self, files: &[FileEntry]) -> Result<()> {
        let progress = (self.options.progress)("checking", size(files));
        let count = |file: &FileEntry, checked: Result<()>| checked.map(|()| progress(file.bytes));
        let checked = self.log.check(files, Depth::Bytes, self.options.memory_bytes, count).await;
        drop(progress);
        // A feed that runs collects files, and is then the better explanation.
        if checked.is_err() {
            self.refuse_running_feed().await?;
        }
        checked
    }

    async fn refuse_running_feed(&self) -> Result<()> {
        if self.repairs_database() && self.log.manifest().await?.serial != self.manifest.serial {
            return Err(Error::invalid(
                "the feed is still writing its log, and so perhaps this target; stop it first",
            ));
        }
        Ok(())
    }

    fn context(&self, bookmark: &Bookmark) -> Context {
        let feed = &self.manifest.feed;
        // A copy has one ts, and is no transaction. Nobody reads a target while it is being filled.
        let fills = bookmark.origin == Origin::Empty || bookmark.through < feed.copy_ts;
        let delivery =
            if fills && self.spec.writes_keys() { Delivery::Eager } else { Delivery::Ordered };
        let keyspace = Keyspace::raw(feed.keyspace_id).in_mode(feed.mode);
        let span = self.manifest.logged.span();
        let budget_bytes = self.options.memory_bytes / 4;
        Context {
            began_empty: bookmark.origin == Origin::Empty,
            copy_ts: feed.copy_ts,
            ..Context::standalone(&bookmark.sink_id(), span, keyspace, delivery, budget_bytes)
        }
    }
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
