//! From a spec to a feed that is ready to run. Every check is made before anything is stored.

use std::sync::Arc;

use spanfeed_capture::{end_hold, new_feed_id, spill};
use spanfeed_cluster::{FeedHold, tidb};
use spanfeed_core::identity::Identity;
use spanfeed_core::{Error, ErrorKind, Result, Ts};
use spanfeed_engine::Ending;
use spanfeed_feed::{
    ConnectedFeed, CopyMode, DataDir, FeedSpec, OpenSpan, SpanSetup, WriteMarker, gaps, identity,
    refuse_skipped_changes,
};
use spanfeed_sink::CopyTarget;
use spanfeed_verify::{BackgroundCheck, CheckSetup, Turns};

use crate::checkpoint::{self, FileCheckpoints};
use crate::options::RunOptions;
use crate::pins::FilePins;
use crate::record::{Key, Record};
use crate::running::Ready;
use crate::{copy_requests, monitor, reached, resume, verify_pin};

pub enum Prepared {
    Ready(Box<Ready>),
    /// It had reached its target ts before.
    Ended(Ending),
}

/// A feed that its data directory has accepted.
struct Accepted<'a> {
    options: &'a RunOptions,
    feed: ConnectedFeed,
    identity: Identity,
    data_dir: DataDir,
    pins: Arc<FilePins>,
    record: Record,
    is_new: bool,
    is_restart: bool,
}

pub async fn prepare(spec: &FeedSpec, options: &RunOptions, is_restart: bool) -> Result<Prepared> {
    let mut feed = connect(spec.clone(), options).await?;
    let mut identity = feed.identity().await?;
    let data_dir = DataDir::lock(match &options.data_dir {
        Some(path) => path.clone(),
        None => resume::default_path(options, &identity, &spec.properties)?,
    })?;
    let listener = match &options.monitor {
        Some(monitor) => Some(monitor::listen(monitor).await?),
        None => None,
    };
    let stored = checkpoint::load(&data_dir)?;
    let id = stored.as_ref().map_or_else(new_feed_id, |record| record.id.clone());
    let pins = Arc::new(FilePins::load(&data_dir, &id)?);
    let mut pinned = identity::load(&*pins).await?;
    if let Some(zone) = zone_to_keep(spec, pinned.as_ref(), &identity) {
        let mut spec = spec.clone();
        spec.set_zone(zone)?;
        feed = connect(spec, options).await?;
        identity = feed.identity().await?;
    }

    let keyless_by_default = keep_earlier_tables(&mut feed.spec, stored.as_ref(), options);
    identity.tables = feed.spec.selection.file.tables.as_ref().map(|tables| tables.choice.clone());

    let is_new = stored.is_none();
    let key = Key::of(&identity, &spec.properties);
    let now = feed.source.clock.last_reading();
    let mut added_tables = None;
    let mut record = match stored.clone() {
        Some(record) => {
            if options.target_has_data {
                record.state.refuse_loaded_target()?;
            }
            if let Some(pinned) = &mut pinned {
                added_tables =
                    copy_requests::added_tables(options, &record.state, pinned, &identity);
                if options.target_has_data && pinned.choice_widened_by(&identity).is_some() {
                    let checkpoint = record.state.checkpoint();
                    refuse_skipped_changes(&*feed.destination, &id, checkpoint).await?;
                }
                if added_tables.is_some() {
                    *pinned = pinned.with_tables_of(&identity);
                }
            }
            resume::check(options, &record, pinned.as_ref(), &identity, &data_dir)?;
            Record { key, keyless_by_default, ..record }
        }
        None if options.target_has_data || !options.resync_tables.is_empty() => {
            let flag = if options.target_has_data { "--target-has-data" } else { "--resync-table" };
            return Err(Error::invalid(format!(
                "{flag} resumes a feed, and {} holds none; give the feed's own --data-dir",
                data_dir.path().display()
            )));
        }
        None => {
            let selection = &spec.selection;
            let state = options.bounds.first_state(selection.mode, selection.span.clone(), now)?;
            let replacing = options.bounds.copy == Some(CopyMode::Replace);
            Record { id, key, state, target_ts: None, replacing, keyless_by_default }
        }
    };
    let target_ts = options.bounds.target(&record.state, now)?;
    record.state.refuse_unfinished_copy(target_ts)?;
    copy_requests::request(&feed, options, &mut record.state, added_tables, target_ts).await?;
    if let Some(stored) = stored.filter(|stored| stored.state.progress.min() >= target_ts) {
        let pd = feed.source.client.pd();
        let hold = FeedHold::new(pd, &stored.id, &stored.id, spec.selection.mode, options.gc_ttl);
        let ending = reached::finish(stored, target_ts, hold, &data_dir, &pins).await?;
        return Ok(Prepared::Ended(ending));
    }
    let accepted = Accepted { options, feed, identity, data_dir, pins, record, is_new, is_restart };
    Ok(Prepared::Ready(Box::new(Ready { listener, ..accepted.start(target_ts).await? })))
}

async fn connect(spec: FeedSpec, options: &RunOptions) -> Result<ConnectedFeed> {
    let destination = spec.connect(None).await?;
    let source = spec.selection.open_source(options.pd.connect().await?).await?;
    ConnectedFeed::new(spec, source, destination).await
}

/// A feed from before tables without a key were carried by default lacks their rows, so it goes on
/// without them until it is told otherwise. Returns [`Record::keyless_by_default`].
fn keep_earlier_tables(spec: &mut FeedSpec, stored: Option<&Record>, options: &RunOptions) -> bool {
    let file = &mut spec.selection.file;
    let Some(tables) = &mut file.tables else { return false };
    // By itself `false` tells nothing, since such a feed could have it and still leave a table out.
    let says_false = file.settings.get("ignore-ineligible-table").is_some_and(|it| *it == false);
    let is_told = tables.is_forced || (says_false && options.target_has_data);
    if is_told || stored.is_none_or(|record| record.keyless_by_default) {
        return true;
    }
    tables.ignore_ineligible();
    false
}

/// A feed that names no zone keeps that of the machine on which it began.
fn zone_to_keep<'a>(
    spec: &FeedSpec,
    pinned: Option<&'a Identity>,
    asked: &Identity,
) -> Option<&'a str> {
    let zone = &pinned?.messages.as_ref()?.zone;
    (spec.lacks_zone() && *zone != asked.messages.as_ref()?.zone).then_some(zone)
}

impl Accepted<'_> {
    async fn start(mut self, target_ts: Ts) -> Result<Ready> {
        self.refuse_import().await?;
        if self.is_new {
            let needs_empty = self.options.bounds.needs_empty_target().then_some(CopyTarget::Other);
            self.feed.check_target(self.record.state.needed_ts(), needs_empty).await?;
        }
        let OpenSpan { launch, output } = self.open(target_ts).await?;
        let position = output.position();
        gaps::refuse_later_target(self.record.target_ts, target_ts, position.as_ref())?;
        gaps::refuse_later_start(self.record.state.start_ts, position.as_ref())?;
        self.record.target_ts = (target_ts < Ts::MAX).then_some(target_ts);
        let hold = self.hold_and_store().await?;

        let verify_record = verify_pin::load(&*self.pins).await?;

        let Self { feed, identity, data_dir, pins, mut record, is_new, .. } = self;
        let what = if is_new { "new feed" } else { "resuming" };
        tracing::info!(feed = record.id, data_dir = %data_dir.path().display(), "{what}");
        feed.spec.selection.warn_of_value_filter();
        if !is_new {
            feed.warn_of_left_out(record.state.needed_ts()).await?;
        }
        if record.replacing {
            feed.delete_extra(&feed.spec.selection.span, record.state.copy_ts, !is_new).await?;
        }
        // The feed's first checkpoint stores this, before anything is copied.
        record.replacing = false;
        let marker =
            WriteMarker::put(feed.source.client.pd(), &*feed.destination, &record.id).await?;
        let metrics = launch.context.metrics.clone();
        let checkpoints = FileCheckpoints { data_dir: data_dir.clone(), record };
        let pipeline = launch.pipeline(output, Box::new(checkpoints), Some(hold.gc().clone()));
        let setup = CheckSetup {
            record: verify_record,
            target_id: identity.target.id,
            metrics: metrics.clone(),
            turns: Turns::default(),
            // Only a node is given secrets by name, and a sink keeps its URI's out of its errors.
            redact: str::to_owned,
        };
        let check = BackgroundCheck::new(&feed, &pipeline, setup);
        Ok(Ready { feed: pipeline, check, metrics, hold, marker, listener: None, pins, data_dir })
    }

    async fn open(&mut self, target_ts: Ts) -> Result<OpenSpan> {
        let setup = SpanSetup {
            feed_id: self.record.id.clone(),
            feed_name: self.record.id.clone(),
            log_folder: self.record.id.clone(),
            state: self.record.state.clone(),
            target_ts,
            rate: self.options.rate.into(),
            memory_bytes: self.options.memory_bytes,
            spill: spill::prepare(&self.data_dir.path().join("spill"), self.options.disk_bytes)?,
            pins: self.pins.clone(),
            cluster: None,
            writer: None,
        };
        if self.options.target_has_data {
            self.feed.spec.connector.accept_new_target(&*self.pins).await?;
            // What was found in another target, or for other tables, says nothing of this one.
            verify_pin::clear(&*self.pins).await?;
        }
        self.feed.open(setup, &mut self.identity).await
    }

    /// The source holds the feed's changes before a checkpoint promises them.
    async fn hold_and_store(&self) -> Result<FeedHold> {
        let id = &self.record.id;
        let mode = self.feed.spec.selection.mode;
        let mut hold =
            FeedHold::new(self.feed.source.client.pd(), id, id, mode, self.options.gc_ttl);
        let secure = async {
            hold.place(self.record.state.needed_ts()).await?;
            self.refuse_import().await?;
            // The identity has the added tables, so their copy must not be lost before it.
            if self.record.state.adds_tables() {
                checkpoint::store(&self.data_dir, &self.record).await?;
            }
            identity::store(&*self.pins, &self.identity).await?;
            checkpoint::store(&self.data_dir, &self.record).await
        };
        if let Err(error) = secure.await {
            if self.is_new || error.kind() == ErrorKind::Lost {
                end_hold(hold.release()).await;
            }
            return Err(error);
        }
        Ok(hold)
    }

    /// An import that was forced past the marker does not stop a feed that runs, nor its restart.
    async fn refuse_import(&self) -> Result<()> {
        if self.is_restart {
            return Ok(());
        }
        tidb::refuse_import(self.feed.source.client.pd(), self.feed.spec.selection.mode).await
    }
}
