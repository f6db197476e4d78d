//! The one object of a log that changes. What it does not list does not count.

use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, FilterConfig, Mode, Progress, Result, Span, Ts, identity};
use spanfeed_sink::CopyPeriod;

use super::{Checksum, FileEntry, Gaps};

const RULES_BYTES_MAX: usize = 4096;
const COPY_PERIODS_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Manifest {
    pub feed: Identity,
    /// Rises with every write.
    pub serial: u64,
    /// Where the log began. Zero for a copy.
    pub start_ts: Ts,
    /// Each range's changes are in the files up to here.
    pub logged: Progress,
    /// And durable in the sink up to here.
    pub applied: Progress,
    /// Changes at or below it have been collected, or folded into the base.
    pub floor: Ts,
    /// Lists the files that take an empty target to the floor.
    pub base: Option<FileEntry>,
    /// How far the sink may have gone, if the feed ended at a target ts that is no consistent point.
    pub overshoot: Ts,
    /// When some table lacked rows, because the feed was copying it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copy_periods: Vec<CopyPeriod>,
    /// The newer ones. The others are in the indexes.
    pub(crate) gaps: Gaps,
    pub(crate) writers: Vec<Writer>,
    pub(crate) files: Vec<FileEntry>,
}

/// Whose log it is.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Identity {
    pub id: String,
    pub mode: Mode,
    pub cluster_id: u64,
    pub keyspace_id: u32,
    pub filter: FilterConfig,
    /// For a copy, a ts from before it began; in txn mode, that of its snapshot.
    pub copy_ts: Ts,
    /// False for `redo://`.
    pub has_sink: bool,
    /// All that decides what the feed delivers, and where. A log takes it when it is next written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<identity::Identity>,
    /// The feed is about to copy the tables that an edit has added to `whole`.
    #[serde(skip)]
    pub adds_tables: bool,
}

impl Identity {
    /// A manifest is written every few seconds, so a long list of rules is kept as a checksum.
    pub fn condense(mut whole: identity::Identity) -> identity::Identity {
        if let Some(tables) = &mut whole.tables {
            let text = tables.rules.join("\n");
            if text.len() > RULES_BYTES_MAX {
                let count = tables.rules.len();
                tables.rules =
                    vec![format!("{count} rules, checksum {:08x}", Checksum::of([text]))];
            }
        }
        whole
    }

    /// Fails if `asked` would put other changes into the log than it holds.
    pub(crate) fn refuse_other_history(&self, asked: &Self) -> Result<()> {
        let adds_tables = asked.adds_tables;
        let Some(asked) = &asked.whole else { return Ok(()) };
        let stored = self.whole.clone().unwrap_or_else(|| identity::Identity {
            cluster_id: self.cluster_id,
            keyspace_id: self.keyspace_id,
            filter: self.filter.clone(),
            ..asked.clone()
        });
        let stored = if adds_tables { stored.with_tables_of(asked) } else { stored };
        Self::refuse_other_content(&stored, asked)
    }

    /// The same for a log that has been written under `stored`.
    pub fn refuse_other_content(
        stored: &identity::Identity,
        asked: &identity::Identity,
    ) -> Result<()> {
        match stored.differences(asked).iter().find(|it| it.subject.is_content()) {
            None => Ok(()),
            Some(difference) => Err(Error::invalid(format!(
                "it holds one history, and {difference}; give the feed other storage"
            ))),
        }
    }
}

/// Someone who may change the manifest, until another takes over any of its keys.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Writer {
    /// The serial at which it took over.
    pub number: u64,
    /// Its span's id in a cluster, which is higher than those of its predecessors.
    pub id: u64,
    pub span: Span,
    /// Tells it whether a write whose reply was lost has happened.
    pub commits: u64,
}

impl Manifest {
    pub(crate) fn new(feed: Identity, span: Span) -> Self {
        let nothing = Progress::new(span, Ts::ZERO);
        Self {
            feed,
            serial: 0,
            start_ts: Ts::ZERO,
            logged: nothing.clone(),
            applied: nothing,
            floor: Ts::ZERO,
            base: None,
            overshoot: Ts::ZERO,
            copy_periods: Vec::new(),
            gaps: Gaps::default(),
            writers: Vec::new(),
            files: Vec::new(),
        }
    }

    pub fn checkpoint(&self) -> Ts {
        self.applied.min()
    }

    /// Every change up to here is stored, or in raw mode a later version of its key.
    pub fn resolved(&self) -> Ts {
        self.logged.min()
    }

    /// As far as its changes go.
    pub fn end(&self) -> Ts {
        self.resolved().max(self.overshoot)
    }

    /// How many changes it holds, and in how many bytes.
    pub fn totals(&self) -> (u64, u64) {
        let add = |(changes, bytes): (u64, u64), file: &FileEntry| {
            (changes.saturating_add(file.changes), bytes.saturating_add(file.total_bytes))
        };
        self.files.iter().chain(&self.base).fold((0, 0), add)
    }

    /// What a floor at `ts` would free.
    pub(crate) fn bytes_through(&self, ts: Ts) -> u64 {
        self.files.iter().filter(|file| file.max_ts <= ts).map(|file| file.total_bytes).sum()
    }

    /// The newest consistent point.
    pub fn cut(&self) -> Option<Ts> {
        Some(self.gaps.cut_at(self.resolved())).filter(|&cut| cut >= self.earliest())
    }

    /// No recovery goes to an earlier ts.
    pub fn earliest(&self) -> Ts {
        self.start_ts.max(self.feed.copy_ts).max(self.floor).max(Ts(1))
    }

    /// Whether it holds all that an empty cluster needs.
    pub fn is_whole(&self) -> bool {
        self.start_ts == Ts::ZERO && (self.floor == Ts::ZERO || self.base.is_some())
    }

    /// The sink may write changes up to here. Every cut includes the whole of a snapshot, so that
    /// need not wait for one.
    pub(crate) fn gate(&self) -> Ts {
        let snapshot = if self.feed.mode.is_raw() { Ts::ZERO } else { self.feed.copy_ts };
        self.cut().unwrap_or_default().max(self.overshoot).max(snapshot)
    }

    pub(crate) fn writer(&self, number: u64) -> Option<&Writer> {
        self.writers.iter().find(|writer| writer.number == number)
    }

    /// Deposes the writers of the keys of `from`, which is where their successor starts.
    pub(crate) fn take_over(
        &mut self,
        feed: &Identity,
        whole: &Span,
        id: u64,
        from: &Progress,
    ) -> Result<()> {
        let span = from.span();
        let overlaps = |writer: &Writer| writer.span.intersect(&span).is_some();
        if self.writers.iter().any(|writer| overlaps(writer) && writer.id > id) {
            return Err(Error::unavailable("a later writer has these keys"));
        }
        let is_ours =
            self.feed.id == feed.id && self.feed.mode == feed.mode && self.logged.span() == *whole;
        let (true, Some(logged)) = (is_ours, self.logged.clip(&span)) else {
            return Err(Error::invalid("it is the log of another feed, or of other keys"));
        };
        self.feed.refuse_other_history(feed)?;
        if from.min() == Ts::ZERO && feed.copy_ts != self.feed.copy_ts {
            return Err(Error::invalid(
                "a log cannot follow a second copy of its keys; start a new feed with --copy",
            ));
        }
        for (range, logged) in logged.ranges() {
            let from = from.clip(range).expect("the range lies in the span");
            let newest = from.ranges().iter().map(|(_, ts)| *ts).max().unwrap_or_default();
            if *logged == Ts::ZERO {
                self.start_ts = self.start_ts.max(newest);
                self.logged.merge(&from, Ts::max);
                self.applied.merge(&from, Ts::max);
            } else if newest > *logged {
                return Err(Error::invalid(format!(
                    "it ends at ts {}, and the feed has gone on to {} without it; give the feed \
                     other storage",
                    logged.described(),
                    newest.described()
                )));
            }
        }
        self.feed = Identity { copy_ts: self.feed.copy_ts, adds_tables: false, ..feed.clone() };
        self.writers.retain(|writer| !overlaps(writer));
        self.writers.push(Writer { number: self.serial, id, span, commits: 0 });
        Ok(())
    }

    /// Notes the scans of a writer of `span`. They take nothing from what was stored before them.
    pub(crate) fn add_scans(&mut self, span: &Span, scans: &Gaps) {
        let stored = self.logged.clip(span).map_or(Ts::ZERO, |logged| logged.min());
        self.gaps.add(scans.all().iter().map(|&(start, end)| (start.max(stored), end)));
    }

    /// A period grows with each flush until its copy ends.
    pub(crate) fn add_copy_period(&mut self, period: CopyPeriod) {
        match self.copy_periods.iter_mut().find(|known| known.since == period.since) {
            Some(known) => known.through = known.through.max(period.through),
            None => self.copy_periods.push(period),
        }
        // Two that are joined only make a restore between them say too much.
        if self.copy_periods.len() > COPY_PERIODS_MAX {
            let oldest = self.copy_periods.remove(0);
            let next = &mut self.copy_periods[0];
            next.since = next.since.min(oldest.since);
            next.through = next.through.max(oldest.through);
        }
    }

    /// A feed that has reached its target ts will not live to see the next cut, so its sink gets all.
    pub(crate) fn finish_at(&mut self, target_ts: Ts) {
        let newest = self.gaps.all().last().map_or(Ts::ZERO, |gap| gap.1).max(target_ts);
        if self.resolved() >= target_ts && self.cut() < Some(newest) {
            self.overshoot = self.overshoot.max(newest);
        }
    }

    /// Raises the floor, and takes out the files that lie under it.
    pub(crate) fn collect(&mut self, floor: Ts) -> Vec<FileEntry> {
        self.floor = self.floor.max(floor);
        self.gaps.split_through(floor);
        self.copy_periods.retain(|period| period.through >= floor);
        self.files.extract_if(.., |file| file.max_ts <= floor).collect()
    }
}
