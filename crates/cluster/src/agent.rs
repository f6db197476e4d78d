//! Which spans a node starts and stops, and what it reports of them. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::report::{End, Report};
use crate::{Feed, Slot, SpanReport, View};

pub(crate) struct Agent {
    node: String,
    /// A span is in it from its start until the owner has taken in its end.
    pub report: Report,
}

pub(crate) enum Order<'a> {
    Start(u64, Place<'a>),
    /// It goes on. What is around it may have changed.
    Keep(u64, Place<'a>),
    /// Given again and again, until the span's report has an end.
    Stop(u64),
}

pub(crate) struct Place<'a> {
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
    pub fn reconcile<'a>(&mut self, view: &'a View) -> Vec<Order<'a>> {
        let (mut orders, mut assigned) = (Vec::new(), BTreeSet::new());
        for (feed_id, feed) in &view.feeds {
            for slot in &feed.value.slots {
                let Some(writer) = slot.writer.as_ref().filter(|it| it.node == self.node) else {
                    continue;
                };
                let (id, place) = (writer.id, Place { feed_id, feed: &feed.value, slot });
                assigned.insert(id);
                let running = self.report.spans.get(&id).map(|span| span.end.is_none());
                let span = self.report.spans.entry(id).or_default();
                match (running, writer.stop || self.report.leaving) {
                    (None, false) => orders.push(Order::Start(id, place)),
                    (None, true) => {
                        span.end = Some(End { clean: slot.state.clean, error: None, lost: false })
                    }
                    (Some(true), false) => orders.push(Order::Keep(id, place)),
                    (Some(true), true) => orders.push(Order::Stop(id)),
                    (Some(false), _) => {}
                }
            }
        }
        // A feed that cannot be read may still name its spans.
        let forgets = view.unreadable.is_empty();
        self.report
            .spans
            .retain(|id, span| assigned.contains(id) || span.end.is_none() || !forgets);
        let strays = self
            .report
            .spans
            .iter()
            .filter(|(id, span)| !assigned.contains(id) && span.end.is_none());
        orders.extend(strays.map(|(id, _)| Order::Stop(*id)));
        orders
    }

    pub fn span(&mut self, id: u64) -> &mut SpanReport {
        self.report.spans.get_mut(&id).expect("a span stays in the report while it runs")
    }
}
