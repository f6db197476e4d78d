//! Every write that a node makes of its own accord, with the conditions that make it safe however
//! late it arrives. No I/O.

use spanfeed_core::Ts;

use crate::record::encode;
use crate::report::Report;
use crate::scheduler::{self, Change};
use crate::view::{FEED, META, Meta, NODE, OWNER, Owner, REPORT};
use crate::{Feed, Node, Policy, View};

/// etcd takes 128 operations and 1.5 MiB at once.
pub(crate) const WRITES_MAX: usize = 64;
const BYTES_MAX: usize = 512 << 10;

/// Writes that happen together, and only if every condition holds. Keys lack the cluster's prefix.
#[derive(Clone, Default)]
pub(crate) struct Txn {
    /// A key, and the revision of its last change. Zero requires that it is absent.
    pub expects: Vec<(String, i64)>,
    /// A key, and its value. `None` deletes it.
    pub writes: Vec<(String, Option<Vec<u8>>)>,
    /// For the keys that it puts. Zero is none.
    pub lease: i64,
}

/// A registered node.
#[derive(Clone)]
pub(crate) struct Identity {
    pub node: String,
    pub lease: i64,
    /// The revision of its key.
    pub joined: i64,
}

impl Txn {
    pub fn join(node: &str, record: &Node, lease: i64) -> Self {
        Self { lease, ..Self::default() }.replace(format!("{NODE}{node}"), 0, Some(encode(record)))
    }

    pub fn campaign(by: &Identity) -> Self {
        let owner = encode(&Owner { node: by.node.clone() });
        Self { lease: by.lease, ..Self::by(by) }.replace(OWNER.into(), 0, Some(owner))
    }

    pub fn resign(term: i64) -> Self {
        Self::default().replace(OWNER.into(), term, None)
    }

    /// It goes only over the report at `revision`, so that a try that timed out cannot land on a
    /// later one.
    pub fn report(by: &Identity, report: &Report, revision: i64) -> Self {
        Self::by(by).replace(format!("{REPORT}{}", by.node), revision, Some(report.encode()))
    }

    pub fn feed(id: &str, revision: i64, feed: &Feed) -> Self {
        Self::default().replace(format!("{FEED}{id}"), revision, Some(feed.encode()))
    }

    /// The owner's next write. `hold_id` names the GC hold, if the cluster is new.
    pub fn schedule(view: &View, term: i64, policy: Policy, now: Ts, hold_id: u64) -> Self {
        let mut txn = Self::in_term(term);
        let Some(meta) = &view.meta else {
            // Even after a reset, ids start far above any that has been used.
            let next_span = view.revision.unsigned_abs() << 10;
            return txn.replace(
                META.into(),
                0,
                Some(encode(&Meta { id: format!("{hold_id:016x}"), next_span })),
            );
        };
        let plan = scheduler::plan(view, policy, now, meta.value.next_span);
        if plan.next_span != meta.value.next_span {
            let next = Meta { id: meta.value.id.clone(), next_span: plan.next_span };
            txn = txn.replace(META.into(), meta.revision, Some(encode(&next)));
        }
        let spent = plan.forget.iter().take(WRITES_MAX / 2);
        txn.writes.extend(spent.map(|node| (format!("{REPORT}{node}"), None)));
        txn.change(view, &plan.feeds)
    }

    pub fn in_term(term: i64) -> Self {
        Self { expects: vec![(OWNER.into(), term)], ..Self::default() }
    }

    /// Adds as many of `changes` as fit.
    pub fn change(mut self, view: &View, changes: &[Change]) -> Self {
        for (id, feed) in changes {
            if self.writes.len() >= WRITES_MAX || self.bytes() >= BYTES_MAX {
                break;
            }
            self = self.replace(
                format!("{FEED}{id}"),
                view.feeds[id].revision,
                feed.as_ref().map(encode),
            );
        }
        self
    }

    pub fn bytes(&self) -> usize {
        self.writes.iter().flat_map(|(_, value)| value).map(Vec::len).sum()
    }

    fn by(by: &Identity) -> Self {
        Self { expects: vec![(format!("{NODE}{}", by.node), by.joined)], ..Self::default() }
    }

    fn replace(mut self, key: String, revision: i64, value: Option<Vec<u8>>) -> Self {
        self.expects.push((key.clone(), revision));
        self.writes.push((key, value));
        self
    }
}
