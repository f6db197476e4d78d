//! A feed as etcd holds it, and what commands do to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use spanfeed_core::{Error, Mode, Progress, Rate, Result, Span, Ts};
use spanfeed_engine::{RequestedTables, State, VerifyRecord};
use spanfeed_sink::Delivery;

use crate::reassignment::{Placement, Reassignment};
use crate::record::{decode, encode_with, is_default};
use crate::slot::{PendingCopy, Resync, Slot, covering_span};
use crate::ticdc::TicdcFeed;

/// Each is part of the feed's record, which etcd limits in size.
const WAITING_COPIES_MAX: usize = 16;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Feed {
    /// Names the feed for life. Its id can be used again after it is removed.
    pub uid: String,
    pub definition: Definition,
    pub state: FeedState,
    /// The last error, until every span has got past its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<RunningError>,
    /// When the latest errors came, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<u64>,
    /// The DDL that the user has told it to go on without, by commit ts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_ddl_ts: Vec<u64>,
    /// They tile the feed's range, in key order.
    pub slots: Vec<Slot>,
    #[serde(rename = "step", default, skip_serializing_if = "is_default")]
    pub(crate) reassignment: Option<Reassignment>,
    /// It waits for the writers of its keys to end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) resync: Option<Resync>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) pending_copies: Vec<PendingCopy>,
    /// It still has the GC hold that it was created under.
    #[serde(rename = "held_apart", default, skip_serializing_if = "is_default")]
    pub(crate) has_creation_hold: bool,
    /// Where the last writer of its first span left its check. While one runs, its node reports the rest.
    #[serde(rename = "verify", default, skip_serializing_if = "is_default")]
    pub verify_record: Option<VerifyRecord>,
    /// A writer of its first span whose check was of another target, or of other keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) outdated_checker: Option<u64>,
    /// Its config says whether it carries tables without a key. See [`Feed::decode`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) keyless_by_default: bool,
    /// It must not run while TiCDC runs this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub imported_from: Option<TicdcFeed>,
}

/// What the user asked for. A span reads it when it starts, and only `rate` after that.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Definition {
    /// With its secrets.
    pub sink_uri: String,
    /// RFC 3339.
    pub created: String,
    pub creator_version: String,
    pub mode: Mode,
    pub keyspace: Option<String>,
    /// The range as it was typed. The slots have what it means.
    pub format: String,
    pub start_key: String,
    pub end_key: String,
    /// Zero for a copy.
    pub start_ts: Ts,
    pub target_ts: Option<Ts>,
    pub delivery: Delivery,
    pub rate: Option<Rate>,
    /// Whether it may be cut into several spans.
    pub spreads: bool,
    pub sort_engine: String,
    pub opts: BTreeMap<String, String>,
    /// Its TOML file.
    pub config: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FeedState {
    Normal,
    /// A span keeps failing, and is being retried. The others run on.
    Error,
    /// The source no longer holds what it needs.
    Failed,
    Stopped,
    Finished,
    /// No command sees it. It goes once its writers have ended.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct RunningError {
    /// The node where it happened.
    pub addr: String,
    /// TiKV-CDC's, such as `CDC:ErrGCTTLExceeded`.
    pub code: String,
    pub message: String,
}

impl Feed {
    /// `prune` removes from the target the keys that the source lacks, before anything is written.
    pub fn new(uid: String, definition: Definition, state: State, prune: bool) -> Self {
        let slot = Slot { prune: prune.then(|| state.progress.span()), ..Slot::new(state) };
        Self {
            uid,
            keyless_by_default: definition.mode == Mode::Table,
            definition,
            state: FeedState::Normal,
            error: None,
            history: Vec::new(),
            skip_ddl_ts: Vec::new(),
            slots: vec![slot],
            reassignment: None,
            resync: None,
            pending_copies: Vec::new(),
            has_creation_hold: true,
            verify_record: None,
            outdated_checker: None,
            imported_from: None,
        }
    }

    /// Reads a stored feed. One from before tables without a key were carried by default lacks their
    /// rows, and so gets the setting that leaves them out.
    pub(crate) fn decode(value: &[u8]) -> Result<Self, String> {
        let mut feed: Self = decode(value)?;
        if feed.definition.mode == Mode::Table && !feed.keyless_by_default {
            let config = &mut feed.definition.config;
            if config.get("force-replicate") != Some(&Value::Bool(true)) {
                config.insert("ignore-ineligible-table".into(), true.into());
            }
            feed.keyless_by_default = true;
        }
        Ok(feed)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let is_set = |key| self.definition.config.get(key) == Some(&Value::Bool(true));
        let needs_new_default = self.definition.mode == Mode::Table
            && !is_set("force-replicate")
            && !is_set("ignore-ineligible-table");
        let copies_tables = !self.pending_copies.is_empty()
            || self.slots.iter().any(|slot| slot.state.copies_tables());
        encode_with(self, needs_new_default || copies_tables)
    }

    pub fn span(&self) -> Span {
        self.slots.iter().map(Slot::span).reduce(covering_span).unwrap_or_default()
    }

    /// [`Ts::MAX`] for a feed without end.
    pub fn target_ts(&self) -> Ts {
        self.definition.target_ts.unwrap_or(Ts::MAX)
    }

    /// Does nothing to a feed that does not run.
    pub fn pause(&mut self) {
        if self.state.runs() {
            self.halt(FeedState::Stopped);
        }
    }

    /// Also ends any wait for a retry.
    pub fn resume(&mut self) {
        self.state = FeedState::Normal;
        self.error = None;
        self.history.clear();
        for slot in &mut self.slots {
            slot.failures = 0;
            slot.retry_at = Ts::ZERO;
        }
    }

    /// Makes it start anew at `ts`, under the hold that has been placed there. False while it has a
    /// writer.
    pub fn overwrite_checkpoint(&mut self, ts: Ts) -> bool {
        let span = self.span();
        if !self.reshape(&span) {
            return false;
        }
        let state = &mut self.slots[0].state;
        *state = State { clean: state.clean, ..State::starting(span, ts) };
        self.definition.start_ts = ts;
        self.has_creation_hold = true;
        self.forget_verification();
        true
    }

    /// A span reads this when it starts, so those that run are made to start again.
    pub fn skip_ddl(&mut self, ts: Ts) {
        if !self.skip_ddl_ts.contains(&ts.0) {
            self.skip_ddl_ts.push(ts.0);
            self.restart_spans();
        }
    }

    pub fn restart_spans(&mut self) {
        self.slots.iter_mut().for_each(Slot::stop);
    }

    /// Copies the feed's keys in `span` again, and removes extra ones. A paused feed stays paused.
    pub fn resync(&mut self, span: &Span, now: Ts) -> Result<()> {
        let span = span
            .intersect(&self.span())
            .ok_or_else(|| Error::invalid("none of those keys is in the feed's range"))?;
        let mode = self.definition.mode;
        if !mode.is_raw() && span != self.span() {
            return Err(Error::invalid(
                "a transactional feed is resynced as a whole, since its copy is one snapshot",
            ));
        }
        let span = match self.resync.take() {
            Some(earlier) => covering_span(span, earlier.span),
            None => span,
        };
        self.stop_within(&span);
        self.resync =
            Some(Resync { span, copy_ts: State::start_at(mode, now), keeps_extra: false });
        if self.state != FeedState::Stopped {
            self.resume();
        }
        Ok(())
    }

    /// Copies all of the feed again, as [`Self::resync`] does. Only `prune` removes extra keys.
    pub fn copy_again(&mut self, now: Ts, prune: bool) -> Result<()> {
        self.resync(&Span::all(), now)?;
        if let Some(resync) = &mut self.resync {
            resync.keeps_extra = !prune;
        }
        self.pending_copies.clear();
        Ok(())
    }

    /// Copies some tables while the others run on. A paused feed stays paused. `checkpoint` is the
    /// feed's, which stays where it is until the copy has ended.
    pub fn copy_tables(&mut self, tables: RequestedTables, checkpoint: Ts) -> Result<()> {
        let waiting = self.pending_copies.len() + self.slots[0].state.copy_requests.len();
        let why = if checkpoint == Ts::ZERO {
            "the feed's first copy has not ended"
        } else if !self.state.holds_gc() {
            "the feed has failed or finished"
        } else if waiting >= WAITING_COPIES_MAX {
            "too many copies are waiting for the feed to reach them"
        } else {
            self.pending_copies.push(PendingCopy { tables, since: Ts(checkpoint.0 + 1) });
            self.restart_spans();
            if self.state != FeedState::Stopped {
                self.resume();
            }
            return Ok(());
        };
        Err(Error::invalid(format!("no table can be copied now: {why}")))
    }

    /// Whether a copy has been asked for, and waits for the feed's writers to end.
    pub fn waits_to_copy(&self) -> bool {
        self.resync.is_some() || !self.pending_copies.is_empty()
    }

    /// Moves a running span to `node`, where it stays until [`Self::rebalance`] or that node's end.
    /// `None` if no span has this id. False if another of the feed's spans is moving.
    pub fn move_span(&mut self, id: u64, node: &str) -> Option<bool> {
        let slot =
            self.slots.iter().find(|slot| slot.writer.as_ref().is_some_and(|it| it.id == id))?;
        let part = Placement { span: slot.span(), node: node.into(), load: slot.load };
        let free =
            self.reassignment.as_ref().is_none_or(|reassignment| reassignment.span() == part.span);
        if free {
            self.begin(Reassignment { parts: vec![part], pinned: true });
        }
        Some(free)
    }

    /// Makes the feed one span, of the keys in `span`. Those that are new to it begin at its
    /// checkpoint. False while it has a writer.
    pub fn reshape(&mut self, span: &Span) -> bool {
        if self.slots.iter().any(|slot| slot.writer.is_some()) {
            return false;
        }
        let whole = Placement { span: self.span(), node: String::new(), load: 0 };
        let merge = Reassignment { parts: vec![whole], pinned: false };
        let Some(mut slots) = merge.apply(&self.slots) else { return false };
        for slot in &mut slots {
            let mut progress = Progress::new(span.clone(), slot.state.progress.min());
            progress.merge(&slot.state.progress, Ts::max);
            slot.state.progress = progress;
            slot.preferred_node = None;
            slot.prune = slot.prune.take().and_then(|prune| prune.intersect(span));
        }
        self.slots = slots;
        self.reassignment = None;
        true
    }

    /// Gives the spans that an operator has placed back to the scheduler.
    pub fn rebalance(&mut self) {
        for slot in &mut self.slots {
            slot.pinned = false;
        }
    }

    /// Forgets what its check has found. Its first span must not go on running.
    pub fn forget_verification(&mut self) {
        self.verify_record = None;
        self.outdated_checker = self.slots[0].writer.as_ref().map(|writer| writer.id);
    }

    pub(crate) fn halt(&mut self, state: FeedState) {
        self.state = state;
        self.slots.iter_mut().for_each(Slot::stop);
    }

    pub(crate) fn fail(&mut self, error: RunningError) {
        if self.state.holds_gc() {
            self.halt(FeedState::Failed);
            self.error = Some(error);
        }
    }

    pub(crate) fn begin(&mut self, reassignment: Reassignment) {
        self.stop_within(&reassignment.span());
        self.reassignment = Some(reassignment);
    }

    /// Whether what was read can be relied on: slots that tile, and a reassignment along their bounds.
    pub(crate) fn is_consistent(&self) -> bool {
        let tiles = |spans: &[Span]| {
            !spans.is_empty()
                && spans.windows(2).all(|two| two[0].end.as_ref() == Some(&two[1].start))
        };
        let slots: Vec<_> = self.slots.iter().map(Slot::span).collect();
        let fits = |reassignment: &Reassignment| {
            let parts: Vec<_> = reassignment.parts.iter().map(|it| it.span.clone()).collect();
            let span = reassignment.span();
            tiles(&parts)
                && slots.iter().any(|slot| slot.start == span.start)
                && slots.iter().any(|slot| slot.end == span.end)
        };
        tiles(&slots) && self.reassignment.as_ref().is_none_or(fits)
    }

    fn stop_within(&mut self, span: &Span) {
        self.slots.iter_mut().filter(|slot| slot.overlaps(span)).for_each(Slot::stop);
    }
}

impl FeedState {
    pub fn runs(self) -> bool {
        matches!(self, Self::Normal | Self::Error)
    }

    pub fn holds_gc(self) -> bool {
        self.runs() || self == Self::Stopped
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Error => "error",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Finished => "finished",
            Self::Removed => "removed",
        }
    }
}
