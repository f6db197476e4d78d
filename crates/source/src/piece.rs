//! One range of the span, and what its subscription's rows and resolved marks mean.

use spanfeed_core::{ChangeRef, Span, Ts};
use spanfeed_order::{Verdict, Window};

use crate::ids::{RegionLocation, StreamId};
use crate::matcher::Matcher;
use crate::{Config, MARGIN};

/// The part of the span that lies in one region, or that is about to be looked up.
#[derive(Debug)]
pub(crate) struct Piece {
    pub span: Span,
    /// Every change up to here, or a later version of its key, has been handed on. The margin is
    /// already taken off. Only `Pieces` may move it, since the frontier counts it.
    pub resolved: Ts,
    /// Where the next subscription starts. It is ahead of `resolved` after a scan that had to drop
    /// its newest rows, since these may stand for older versions too.
    pub from: Ts,
    pub window: Window,
    /// Subscriptions that have failed since the last resolved mark.
    pub failures: u32,
    /// Rows of late, for finding the middle of the load.
    pub load: u32,
    /// `resolved` at the last sweep.
    pub swept: Ts,
    /// The ids of its region and store when PD was last asked. Zero for one that PD did not know.
    pub located: (u64, u64),
    /// The error with which a store last ended its subscription, until rows come again.
    pub refusal: Option<&'static str>,
    pub state: State,
}

#[derive(Debug)]
pub(crate) enum State {
    Unlocated,
    /// Backing off, and then unlocated.
    Waiting,
    /// Waiting for a scan slot at its store.
    Queued(RegionLocation),
    Subscribed(Subscription),
    /// None of its keys is wanted, so it holds nothing back.
    Parked,
    /// Past the target ts.
    Done,
}

#[derive(Debug)]
pub(crate) struct Subscription {
    pub location: RegionLocation,
    pub stream: StreamId,
    pub phase: Phase,
    /// The newest ts handed on during the scan.
    pub newest_scanned: Ts,
    /// Rows above this were dropped, so the piece must subscribe again from no later.
    pub rescan_from: Option<Ts>,
    /// Some of those were dropped during the scan.
    pub incomplete: bool,
    pub quiet_sweeps: u8,
    /// The ts that it was registered from, and the store's highest mark since.
    pub began_at: Ts,
    pub marked: Ts,
    /// For transactional keys.
    pub matcher: Option<Box<Matcher>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Scanning,
    /// The scan has ended. Leaving now would waste it, for only a resolved mark moves `from`.
    Scanned,
    Resolving,
}

impl Piece {
    pub fn new(span: Span, ts: Ts) -> Self {
        Self {
            span,
            resolved: ts,
            from: ts,
            window: Window::default(),
            failures: 0,
            load: 0,
            swept: ts,
            located: (0, 0),
            refusal: None,
            state: State::Unlocated,
        }
    }

    pub fn location(&self) -> Option<RegionLocation> {
        match &self.state {
            State::Queued(location) | State::Subscribed(Subscription { location, .. }) => {
                Some(*location)
            }
            _ => None,
        }
    }

    pub fn subscription(&mut self) -> Option<&mut Subscription> {
        match &mut self.state {
            State::Subscribed(subscription) => Some(subscription),
            _ => None,
        }
    }

    pub fn matcher(&mut self) -> Option<&mut Matcher> {
        self.subscription()?.matcher.as_deref_mut()
    }

    /// Whether to hand on a key that a transaction committed at `ts`. Unless `can_send`, it is
    /// left for a later scan, which gives every version.
    #[inline]
    pub fn admit_commit(&mut self, ts: Ts, can_send: bool, config: &Config) -> bool {
        let State::Subscribed(subscription) = &mut self.state else { return false };
        if ts <= subscription.began_at.max(config.start_ts)
            || ts > config.target_ts.min(subscription.rescan_from.unwrap_or(Ts::MAX))
        {
            return false;
        }
        if can_send && ts > self.from {
            return true;
        }
        subscription.rescan_from = Some(ts.previous());
        self.from = self.from.min(ts.previous());
        false
    }

    /// The change to hand on for a raw row, if any. With `shed`, a live row is left for a later scan.
    #[inline]
    pub fn admit<'a>(
        &mut self,
        row: ChangeRef<'a>,
        event: u64,
        shed: bool,
        config: &Config,
    ) -> Option<ChangeRef<'a>> {
        let State::Subscribed(subscription) = &mut self.state else { return None };
        let scanning = subscription.phase == Phase::Scanning;
        // A scan row above the target may stand for a version below it, so it has to go out.
        if row.ts <= config.start_ts
            || (row.ts > config.target_ts && !scanning)
            || !self.span.contains(row.key)
        {
            return None;
        }
        let change = config.filter.apply(row)?;
        let verdict = match &config.window {
            _ if shed && !scanning => Verdict::Rescan,
            Some(budget) => self.window.admit(row.key, row.ts, event, budget),
            None if row.ts <= self.from => Verdict::Rescan,
            None => Verdict::Send,
        };
        match verdict {
            Verdict::Send if scanning => {
                subscription.newest_scanned = subscription.newest_scanned.max(row.ts)
            }
            Verdict::Send => {}
            Verdict::Stale => return None,
            Verdict::Rescan => {
                let below = row.ts.previous();
                subscription.rescan_from =
                    Some(subscription.rescan_from.map_or(below, |from| from.min(below)));
                subscription.incomplete |= scanning;
                self.from = self.from.min(below);
                return None;
            }
        }
        Some(change)
    }

    /// Takes a store's resolved mark, and returns what `resolved` should become. Marks can repeat
    /// and fall back, and one that comes during the scan says nothing of the scan's rows.
    #[inline]
    pub fn mark(&mut self, ts: Ts) -> Ts {
        let State::Subscribed(subscription) = &mut self.state else { return self.resolved };
        if subscription.phase == Phase::Scanning {
            return self.resolved;
        }
        subscription.phase = Phase::Resolving;
        subscription.quiet_sweeps = 0;
        self.failures = 0;
        subscription.marked = subscription.marked.max(ts);
        let ts = if subscription.matcher.is_some() { ts } else { ts.minus(MARGIN) };
        let safe = ts.min(subscription.rescan_from.unwrap_or(Ts::MAX));
        self.from = self.from.max(safe);
        if subscription.incomplete || safe <= self.resolved {
            return self.resolved;
        }
        self.window.forget(safe);
        safe
    }
}

impl Subscription {
    pub fn new(location: RegionLocation, stream: StreamId, began_at: Ts, config: &Config) -> Self {
        Self {
            location,
            stream,
            phase: Phase::Scanning,
            newest_scanned: Ts::ZERO,
            rescan_from: None,
            incomplete: false,
            quiet_sweeps: 0,
            began_at,
            marked: Ts::ZERO,
            matcher: config.transactions.as_ref().map(|one| Box::new(Matcher::new(&one.prewrites))),
        }
    }

    /// Whether it has dropped rows, and can be given up without wasting its scan. A
    /// transaction must have ended first, or the next scan would give its prewrites again.
    pub fn is_spent(&self) -> bool {
        self.phase == Phase::Resolving
            && self.rescan_from.is_some_and(|from| self.matcher.is_none() || self.marked > from)
    }
}
