//! Which spans a node starts and stops, and what it reports of them. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::report::{Report, SpanEnd};
use crate::{Feed, Slot, SpanReport, View};

pub(crate) struct Agent {
    node: String,
    /// A span is in it from its start until the owner has taken in its end.
    pub report: Report,
}

pub(crate) enum Action<'a> {
    Start(u64, AssignedSpan<'a>),
    /// It goes on. What is around it may have changed.
    Keep(u64, AssignedSpan<'a>),
    /// Given again and again, until the span's report has an end.
    Stop(u64),
}

/// A span that the owner has given to this node, with its feed.
pub(crate) struct AssignedSpan<'a> {
    pub feed_id: &'a str,
    pub feed: &'a Arc<Feed>,
    pub slot: &'a Slot,
}

impl Agent {
    pub fn new(node: String) -> Self {
        Self { node, report: Report::default() }
    }

    /// A view may be old, but never older than the last. That is safe because nobody takes a span
    /// from a live node before the node has reported its end.
    pub fn reconcile<'a>(&mut self, view: &'a View) -> Vec<Action<'a>> {
        let mut actions = Vec::new();
        let mut assigned_ids = BTreeSet::new();
        for (feed_id, feed) in &view.feeds {
            for slot in &feed.value.slots {
                let Some(writer) = slot.writer.as_ref().filter(|it| it.node == self.node) else {
                    continue;
                };
                let id = writer.id;
                let assigned = AssignedSpan { feed_id, feed: &feed.value, slot };
                assigned_ids.insert(id);
                let running = self.report.spans.get(&id).map(|span| span.end.is_none());
                let span = self.report.spans.entry(id).or_default();
                match (running, writer.stop || self.report.leaving) {
                    (None, false) => actions.push(Action::Start(id, assigned)),
                    (None, true) => {
                        span.end =
                            Some(SpanEnd { clean: slot.state.clean, error: None, lost: false })
                    }
                    (Some(true), false) => actions.push(Action::Keep(id, assigned)),
                    (Some(true), true) => actions.push(Action::Stop(id)),
                    (Some(false), _) => {}
                }
            }
        }
        // A feed that cannot be read may still name its spans.
        if view.unreadable.is_empty() {
            self.report.spans.retain(|id, span| assigned_ids.contains(id) || span.end.is_none());
        }
        for (id, span) in &self.report.spans {
            if !assigned_ids.contains(id) && span.end.is_none() {
                actions.push(Action::Stop(*id));
            }
        }
        actions
    }

    pub fn span(&mut self, id: u64) -> &mut SpanReport {
        self.report.spans.get_mut(&id).expect("a span stays in the report while it runs")
    }
}
