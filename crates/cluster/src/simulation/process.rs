//! One node, and its writers.

use std::collections::BTreeMap;

use spanfeed_core::{Span, Ts};

use super::environment::{Environment, keys_in};
use super::etcd::Etcd;
use crate::agent::{Action, Agent};
use crate::report::SpanEnd;
use crate::txn::{Identity, Txn};
use crate::view::REPORT;
use crate::{Node, Policy, Slot};

pub(super) const ACTIONS: usize = 4;
pub(super) const LEASE_TICKS: u64 = 20;
const POLICY: Policy = Policy { split_regions: 6, hot_load: 1000 };
/// How long a writer runs before its load is known, and before late writes are over.
const SETTLE_TICKS: u64 = 5;

pub(super) struct Process {
    pub identity: Identity,
    pub agent: Agent,
    pub writers: BTreeMap<u64, Writer>,
    pub frozen_until: u64,
    pub has_left: bool,
    /// Into etcd's history.
    heard: usize,
    fence: u64,
}

pub(super) struct Writer {
    pub feed_id: String,
    pub slot: Slot,
    /// The tick at which it opened its sink.
    pub opened: Option<u64>,
    uid: String,
    target_ts: Ts,
    stop: bool,
}

impl Process {
    pub fn join(etcd: &mut Etcd, tick: u64) -> Self {
        let joined = etcd.view.revision + 1;
        let identity = Identity { node: joined.to_string(), lease: joined, joined };
        etcd.leases.insert(joined, tick + LEASE_TICKS);
        let record =
            Node { address: String::new(), release: String::new(), gc_ttl: None, zone: None };
        assert!(etcd.commit(&Txn::join(&identity.node, &record, joined)));
        let agent = Agent::new(identity.node.clone());
        let heard = etcd.history.len() - 1;
        Self {
            identity,
            agent,
            writers: BTreeMap::new(),
            frozen_until: 0,
            has_left: false,
            heard,
            fence: tick + LEASE_TICKS,
        }
    }

    pub fn may_write(&self, tick: u64) -> bool {
        tick < self.fence && !self.has_left
    }

    pub fn hear(&mut self, etcd: &Etcd, revisions: usize) {
        self.heard = self.heard.saturating_add(revisions).min(etcd.history.len() - 1);
    }

    /// One of its tasks takes a step. Returns the write that it sends, if any.
    pub fn act(&mut self, action: usize, etcd: &mut Etcd, env: &mut Environment) -> Option<Txn> {
        if env.tick < self.frozen_until || self.has_left {
            return None;
        }
        if !self.may_write(env.tick) {
            etcd.revoke(self.identity.lease);
            *self = Self::join(etcd, env.tick);
        }
        self.fence = env.tick + LEASE_TICKS;
        etcd.leases.insert(self.identity.lease, self.fence);
        match action {
            0 => self.reconcile(etcd, env),
            1 => self.writers.retain(|id, writer| writer.step(*id, &mut self.agent, env)),
            2 => return self.report(etcd),
            _ => return self.own(etcd, env.now()),
        }
        None
    }

    fn reconcile(&mut self, etcd: &Etcd, env: &mut Environment) {
        for action in self.agent.reconcile(&etcd.history[self.heard]) {
            match action {
                Action::Start(id, assigned) => {
                    assert!(env.started.insert(id), "span id {id} is used again");
                    let writer = Writer {
                        feed_id: assigned.feed_id.into(),
                        slot: assigned.slot.clone(),
                        opened: None,
                        uid: assigned.feed.uid.clone(),
                        target_ts: assigned.feed.target_ts(),
                        stop: false,
                    };
                    self.writers.insert(id, writer);
                }
                Action::Keep(..) => {}
                Action::Stop(id) => self.writers.get_mut(&id).unwrap().stop = true,
            }
        }
    }

    fn report(&mut self, etcd: &mut Etcd) -> Option<Txn> {
        let node = &self.identity.node;
        let report = &self.agent.report;
        if etcd.view.reports.get(node).is_none_or(|stored| *stored.value != *report) {
            return Some(Txn::report(
                &self.identity,
                report,
                etcd.revision_of(&format!("{REPORT}{node}")),
            ));
        }
        if report.leaving && self.writers.is_empty() {
            etcd.revoke(self.identity.lease);
            self.has_left = true;
        }
        None
    }

    fn own(&self, etcd: &Etcd, now: Ts) -> Option<Txn> {
        let view = &etcd.history[self.heard];
        let leaving = self.agent.report.leaving;
        match &view.owner {
            None => (!leaving).then(|| Txn::campaign(&self.identity)),
            Some(owner) if owner.value.node != self.identity.node => None,
            Some(owner) if leaving => Some(Txn::resign(owner.revision)),
            Some(owner) => Some(Txn::schedule(view, owner.revision, POLICY, now, 0)),
        }
    }
}

impl Writer {
    /// False once it has ended.
    fn step(&mut self, id: u64, agent: &mut Agent, env: &mut Environment) -> bool {
        let span = self.slot.span();
        let report = agent.span(id);
        let refused = keys_in(&span).any(|key| env.refused.contains(&key));
        let settled = self.opened.is_some_and(|tick| env.tick >= tick + SETTLE_TICKS);
        if self.stop || refused || self.slot.state.progress.min() >= self.target_ts {
            let clean = (self.slot.state.clean || settled) && !(refused && self.opened.is_some());
            if clean {
                keys_in(&span).for_each(|key| env.key(&self.uid, key).dirty = false);
            }
            report.end =
                Some(SpanEnd { clean, error: refused.then(|| "refused".into()), lost: false });
            return false;
        }
        if self.opened.is_none() {
            self.open(id, &span, env);
        } else {
            self.send(&span, env);
        }
        report.set_progress(&self.slot.state.progress);
        let keys: Vec<_> = keys_in(&span).collect();
        report.regions = if env.shrunk { 1 } else { keys.len() as u64 };
        report.load = settled.then(|| env.load(&span));
        let halves =
            keys[1..].iter().map(|key| Span { start: vec![*key].into(), end: span.end.clone() });
        let weight = |span: &Span| env.load(span) + keys_in(span).count() as u64;
        report.upper_half = if env.shrunk {
            None
        } else {
            halves.min_by_key(|half| weight(&span).abs_diff(2 * weight(half)))
        };
        true
    }

    fn open(&mut self, id: u64, span: &Span, env: &mut Environment) {
        for ((uid, _), key) in &mut env.sinks {
            key.unfenced
                .retain(|earlier| *uid != self.uid || !self.slot.predecessors.contains(earlier));
        }
        for name in keys_in(span) {
            let key = env.key(&self.uid, name);
            assert_eq!(key.unfenced.first(), None, "span {id} does not fence an earlier writer");
            assert!(!(key.dirty && self.slot.state.clean), "span {id} is not told of late writes");
            key.unfenced.insert(id);
            key.dirty = true;
        }
        self.opened = Some(env.tick);
    }

    /// A copy takes a key at a time.
    fn send(&mut self, span: &Span, env: &mut Environment) {
        let progress = &mut self.slot.state.progress;
        let through = env.now().min(self.target_ts);
        for name in keys_in(span) {
            let from = progress.at(&[name]).unwrap();
            let key = env.key(&self.uid, name);
            if from <= key.sent {
                key.sent = key.sent.max(through);
            }
            progress.forward(&Span::new(vec![name], vec![name + 1]), through);
            if from == Ts::ZERO {
                break;
            }
        }
    }
}
