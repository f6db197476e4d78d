//! What DDL means for one pass: which keys it wants, where it must pause, and how far it may go.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::Ordering;

use spanfeed_core::task::next_joined;
use spanfeed_core::{Budget, Error, Result, Span, Ts};
use spanfeed_schema::TableAdded;
use spanfeed_sink::{self as sink, Outbox};
use spanfeed_source::Source;
use spanfeed_tidb::{Catalog, SchemaChange, keys};
use tokio::sync::mpsc::{self, Receiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::follower::{Update, follow};
use super::queued::QueuedSchemaChange;
use super::weaver::Weaver;
use super::{Tables, leads};
use crate::feed::Running;
use crate::{PeerProgress, Status};

/// For the steps that the weaver has yet to take, beyond the span's own budget. Later jobs wait with
/// the follower. One step can overdraw it, since the jobs of one ts cannot be parted.
const QUEUED_BYTES: usize = 2 << 20;

pub(crate) struct Course {
    span: Span,
    updates: Receiver<Update>,
    steps: UnboundedSender<QueuedSchemaChange>,
    /// A queued step lets the source resolve up to its ts, and the weaver takes it with the barrier
    /// that follows. So room here never waits for a later step.
    queued: Budget,
    /// Where barriers must fall for DDL.
    pauses: VecDeque<Ts>,
    /// The tables that must lie in one span.
    indivisible: BTreeSet<i64>,
    /// The span shares such a table from here on, and waits to be joined with its neighbour.
    torn_at: Ts,
    /// A job that cannot be followed, and the ts just before it.
    failure: Option<(Ts, Error)>,
    announces_tables: bool,
    status: Status,
    peers: Option<PeerProgress>,
    weaver: JoinSet<Result<()>>,
    follower: JoinSet<Result<()>>,
    stop_following: CancellationToken,
}

impl Course {
    /// `catalog` is the schema at `from`. Also returns where the sorter is to send its changes.
    pub fn start(
        feed: &Running,
        tables: &Tables,
        catalog: Catalog,
        span: Span,
        from: Ts,
        source: &mut Source,
    ) -> (Self, Outbox) {
        let ((update, updates), (steps, to_weave), (outbox, inbox)) =
            (mpsc::channel(1), mpsc::unbounded_channel(), sink::channel(None));
        let first = catalog.first_step(from);
        let mut course = Self {
            updates,
            steps,
            queued: Budget::new(QUEUED_BYTES),
            pauses: VecDeque::new(),
            indivisible: BTreeSet::new(),
            torn_at: Ts::MAX,
            failure: None,
            announces_tables: feed.needs.wants_added_tables && leads(&span),
            status: feed.status.clone(),
            peers: feed.spec.peers.clone(),
            weaver: JoinSet::new(),
            follower: JoinSet::new(),
            stop_following: tables.ended.child_token(),
            span,
        };
        course.weaver.spawn(Weaver::new(feed, tables, to_weave).run(inbox));
        course.follower.spawn(follow(
            feed,
            catalog,
            from,
            course.leads(),
            update,
            course.stop_following.clone(),
        ));
        // No barrier falls at `from`, so the first step must not fill the queue. Nor is it an extra
        // cost: the catalog holds the same definitions.
        course.queue(first, &Budget::default(), source);
        (course, outbox)
    }

    pub fn leads(&self) -> bool {
        leads(&self.span)
    }

    /// Waits for the follower, given the checkpoint. Safe to cancel.
    pub async fn next(&mut self, durable: Ts) -> Result<Update> {
        if let Some((_, error)) = self.failure.as_ref().filter(|(before, _)| durable >= *before) {
            return Err(error.clone());
        }
        let update = async {
            self.queued.room().await;
            self.updates.recv().await
        };
        let ended = tokio::select! {
            Some(update) = update => return Ok(update),
            Some(ended) = next_joined(&mut self.weaver) => ended,
            Some(ended) = next_joined(&mut self.follower) => ended,
        };
        Err(ended
            .err()
            .unwrap_or_else(|| Error::unavailable("the feed's tables are followed no more")))
    }

    /// Waits for the weaver to fail. Safe to cancel.
    pub async fn weaver_failure(&mut self) -> Error {
        match next_joined(&mut self.weaver).await {
            Some(Err(error)) => error,
            _ => Error::unavailable("the feed's rows are decoded no more"),
        }
    }

    pub fn take(&mut self, update: Update, source: &mut Source) {
        let step = update.unwrap_or_else(|(ts, error)| {
            self.failure = Some((ts.previous(), error));
            SchemaChange { ts: ts.previous(), ..SchemaChange::default() }
        });
        self.queue(step, &self.queued.clone(), source);
    }

    fn queue(&mut self, mut step: SchemaChange, budget: &Budget, source: &mut Source) {
        if !step.ddls.is_empty() {
            self.pauses.push_back(if self.leads() { step.ts.previous() } else { step.ts });
        }
        let added = if self.announces_tables { added_tables(&step) } else { Vec::new() };
        step.tables.retain(|(id, _)| keys::records(*id).intersect(&self.span).is_some());
        step.ddls.retain(|_| self.leads());
        if let Some((_, ddl)) = step.ddls.first() {
            self.status.note(|clues| clues.expect_ddl(step.ts, &ddl.query));
        }
        for (id, known) in &step.tables {
            match known.as_ref().is_some_and(|known| !known.is_divisible()) {
                true => self.indivisible.insert(*id),
                false => self.indivisible.remove(id),
            };
        }
        let torn = [Some(&self.span.start), self.span.end.as_ref()]
            .map(|bound| bound.is_some_and(|key| !self.can_cut(key)));
        if torn != [false; 2] && self.torn_at == Ts::MAX {
            tracing::info!("a table that must stay in one span is shared; waiting for a merge");
            self.torn_at = step.ts;
            self.status.set_torn(torn);
        }
        // A table that the step only redefines is wanted again just below.
        for (id, _) in step.tables.iter().filter(|(_, known)| known.is_none()) {
            source.unwant(keys::records(*id), step.ts);
        }
        let started = step.tables.iter().filter(|(_, known)| known.is_some());
        source.want(started.map(|(id, _)| keys::records(*id)), step.ts);
        if !step.tables.is_empty() || !step.ddls.is_empty() || !added.is_empty() {
            // If the weaver has ended, `next` tells why.
            let _ = self.steps.send(QueuedSchemaChange::new(step, added, budget));
        }
    }

    /// How far the next barrier may go when the source is at `resolved`, and whether it is a pause.
    pub fn limit(&self, resolved: Ts, target_ts: Ts) -> (Ts, bool) {
        // The leader's last barrier carries the feed's last watermark.
        let is_early = |peers: &PeerProgress| {
            self.leads() && peers.others_ts.load(Ordering::SeqCst) < target_ts.0
        };
        let end = if self.peers.as_ref().is_some_and(is_early) {
            target_ts.previous()
        } else {
            target_ts
        };
        let through = resolved.min(end).min(self.torn_at);
        self.pauses
            .front()
            .filter(|pause| **pause <= through)
            .map_or((through, false), |&pause| (pause, true))
    }

    pub fn paused(&mut self) {
        self.pauses.pop_front();
    }

    /// Whether a span may begin at `key`.
    pub fn can_cut(&self, key: &[u8]) -> bool {
        let table = keys::table_id(key).filter(|id| self.indivisible.contains(id));
        table.map(keys::records).is_none_or(|rows| !rows.contains(key) || key == rows.start)
    }

    /// Afterwards the sink gets no more from it.
    pub async fn stop(mut self) -> impl Future<Output = ()> {
        self.stop_following.cancel();
        self.weaver.shutdown().await;
        async move { drop(self.follower.join_next().await) }
    }
}

fn added_tables(step: &SchemaChange) -> Vec<TableAdded> {
    let mut names =
        Vec::from_iter(step.tables.iter().flat_map(|(_, table)| table).map(|it| it.names()));
    // The partitions of a table follow one another.
    names.dedup();
    names.into_iter().map(|(db, table)| TableAdded { db: db.into(), table: table.into() }).collect()
}
