//! Which node a span goes to, and which spans are split, merged or moved.
//!
//! Every rule asks for clearly more than would undo it, so that a steady load leaves spans alone.

use std::collections::BTreeMap;

use bytes::Bytes;
use spanfeed_core::Span;

use super::policy::Policy;
use crate::reassignment::{Placement, Reassignment};
use crate::slot::{covering_span, is_copying};
use crate::{Feed, SPANS_MAX, Slot, View};

/// Reassignments under way at once, in the whole cluster. Each interrupts its spans and scans their regions.
pub(crate) const REASSIGNMENTS_MAX: usize = 4;
/// What an idle span costs its node, in changes a second.
const SPAN_WEIGHT: u64 = 50;
/// Of one feed.
const SPANS_PER_NODE_MAX: usize = 4;

pub(super) struct NodeLoads {
    /// Of each node that takes spans, counting those on their way to it.
    weights: BTreeMap<String, u64>,
    /// The spans that each node has to report.
    writers: BTreeMap<String, usize>,
}

/// A span that has run undisturbed for long enough to be measured.
struct MeasuredSpan<'a> {
    feed: usize,
    span: Span,
    node: &'a str,
    load: u64,
    regions: u64,
    upper_half: Option<&'a Span>,
    copying: bool,
    /// It must be joined with the span before it.
    needs_previous: bool,
}

impl NodeLoads {
    pub fn measure(feeds: &[Feed], view: &View) -> Self {
        let staying = view.nodes.keys().filter(|node| !view.is_leaving(node));
        let weights = staying.map(|node| (node.clone(), 0)).collect();
        let mut loads = Self { weights, writers: BTreeMap::new() };
        for feed in feeds {
            for writer in feed.slots.iter().flat_map(|slot| &slot.writer) {
                loads.count_writer(&writer.node);
            }
            for slot in feed.slots.iter().filter(|slot| slot.failures == 0) {
                let Some(writer) = slot.writer.as_ref().filter(|writer| !writer.stop) else {
                    continue;
                };
                loads.add(
                    &writer.node,
                    view.report(slot).and_then(|it| it.load).unwrap_or(slot.load),
                );
            }
            if let Some(reassignment) = &feed.reassignment {
                loads.add_parts(reassignment);
            }
        }
        loads
    }

    /// A span that keeps failing tries each node in turn. It weighs nothing, or its visits would
    /// drive healthy spans away.
    pub fn choose_node(&mut self, slot: &Slot) -> Option<String> {
        let open = self.with_room();
        let preferred_node = slot
            .preferred_node
            .clone()
            .filter(|preferred_node| open.iter().any(|(node, _)| node == preferred_node));
        let turn = (slot.failures as usize).checked_rem(open.len())?;
        let node = preferred_node.unwrap_or_else(|| open[turn].0.to_owned());
        self.count_writer(&node);
        if slot.failures == 0 {
            self.add(&node, slot.load);
        }
        Some(node)
    }

    fn add(&mut self, node: &str, load: u64) {
        if let Some(total) = self.weights.get_mut(node) {
            *total = total.saturating_add(weight(load));
        }
    }

    fn add_parts(&mut self, reassignment: &Reassignment) {
        for part in &reassignment.parts {
            self.add(&part.node, part.load);
        }
    }

    fn count_writer(&mut self, node: &str) {
        *self.writers.entry(node.into()).or_default() += 1;
    }

    /// The nodes that can take another span, lightest first.
    fn with_room(&self) -> Vec<(&str, u64)> {
        let mut nodes = self.lightest_first();
        nodes.retain(|(node, _)| self.writers.get(*node).is_none_or(|count| *count < SPANS_MAX));
        nodes
    }

    fn lightest_first(&self) -> Vec<(&str, u64)> {
        let mut nodes: Vec<_> =
            self.weights.iter().map(|(node, total)| (&**node, *total)).collect();
        nodes.sort_by_key(|(_, total)| *total);
        nodes
    }
}

pub(super) fn begin_reassignments(
    feeds: &mut [Feed],
    view: &View,
    loads: &mut NodeLoads,
    policy: Policy,
) {
    let mut spans = measured_spans(feeds, view, loads);
    for _ in feeds.iter().filter(|feed| feed.reassignment.is_some()).count()..REASSIGNMENTS_MAX {
        let chosen = merge(feeds, &spans, loads, policy)
            .or_else(|| spread(feeds, &spans, loads, policy))
            .or_else(|| shift_load(feeds, &spans, loads, policy));
        let Some((feed, parts)) = chosen else { return };
        let reassignment = Reassignment { parts, pinned: false };
        for old in spans.extract_if(.., |span| span.feed == feed) {
            if old.span.intersect(&reassignment.span()).is_some()
                && let Some(total) = loads.weights.get_mut(old.node)
            {
                *total = total.saturating_sub(weight(old.load));
            }
        }
        loads.add_parts(&reassignment);
        feeds[feed].begin(reassignment);
    }
}

/// In order of feed and key.
fn measured_spans<'a>(feeds: &[Feed], view: &'a View, loads: &NodeLoads) -> Vec<MeasuredSpan<'a>> {
    let mut spans = Vec::new();
    let at_rest =
        |feed: &Feed| feed.state.runs() && feed.reassignment.is_none() && feed.resync.is_none();
    for (index, feed) in feeds.iter().enumerate().filter(|(_, feed)| at_rest(feed)) {
        let torn = torn_bounds(feed, view);
        let measured = |slot: &Slot| {
            let span = slot.span();
            let needs_previous = torn.contains(&span.start);
            let needs_next = span.end.as_ref().is_some_and(|end| torn.contains(end));
            let is_movable = !slot.pinned && slot.failures == 0;
            if !(is_movable || needs_previous || needs_next) {
                return None;
            }
            let writer = slot
                .writer
                .as_ref()
                .filter(|it| !it.stop && loads.weights.contains_key(&it.node))?;
            let report = view.report(slot)?;
            Some(MeasuredSpan {
                feed: index,
                span,
                node: view.nodes.get_key_value(&writer.node)?.0,
                load: report.load?,
                regions: report.regions,
                upper_half: report.upper_half.as_ref(),
                copying: is_copying(&view.state(feed, slot)),
                needs_previous,
            })
        };
        spans.extend(feed.slots.iter().filter_map(measured));
    }
    spans
}

/// The bounds between spans that lie inside a table which must be in one. Either side may be the only
/// one to say so, since the other can be past the table's end.
fn torn_bounds(feed: &Feed, view: &View) -> Vec<Bytes> {
    let mut bounds = Vec::new();
    for slot in &feed.slots {
        let Some(report) = view.report(slot) else { continue };
        let [is_start_torn, is_end_torn] = report.splits_table;
        let span = slot.span();
        if is_start_torn {
            bounds.push(span.start);
        }
        if is_end_torn {
            bounds.extend(span.end);
        }
    }
    bounds
}

/// A feed's index, and what some of its spans become.
type Proposal = Option<(usize, Vec<Placement>)>;

/// Joins cold neighbours that are small, or more than the nodes can use.
fn merge(feeds: &[Feed], spans: &[MeasuredSpan], loads: &NodeLoads, policy: Policy) -> Proposal {
    let pairs = spans.array_windows().filter(|[a, b]| {
        let feed = &feeds[a.feed];
        let small = a.regions.saturating_add(b.regions) < policy.split_regions / 2;
        let cold = a.load.saturating_add(b.load) < policy.hot_load.div_ceil(4);
        let wanted = !feed.definition.spreads
            || b.needs_previous
            || (cold && (small || feed.slots.len() > loads.weights.len()));
        a.feed == b.feed
            && a.span.end.as_ref() == Some(&b.span.start)
            && !a.copying
            && !b.copying
            && wanted
    });
    let [a, b] = pairs.min_by_key(|[a, b]| a.regions.saturating_add(b.regions))?;
    let node = [a.node, b.node].into_iter().min_by_key(|node| loads.weights[*node])?;
    let span = covering_span(a.span.clone(), b.span.clone());
    Some((a.feed, vec![Placement { span, node: node.into(), load: a.load.saturating_add(b.load) }]))
}

/// Cuts a large span of a feed that some node has no part of.
fn spread(feeds: &[Feed], spans: &[MeasuredSpan], loads: &NodeLoads, policy: Policy) -> Proposal {
    let large = spans.iter().filter(|span| {
        let feed = &feeds[span.feed];
        span.regions >= policy.split_regions
            && feed.definition.spreads
            && feed.slots.len() < loads.weights.len()
    });
    let span = large
        .filter(|span| span.upper_half.is_some())
        .max_by_key(|span| (span.load, span.regions))?;
    let (node, _) =
        loads.with_room().into_iter().find(|(node, _)| !runs_on(&feeds[span.feed], node))?;
    split(span, node)
}

/// Shifts load to the lightest node from one that has a third more: a whole span, or half a hot one.
fn shift_load(
    feeds: &[Feed],
    spans: &[MeasuredSpan],
    loads: &NodeLoads,
    policy: Policy,
) -> Proposal {
    let nodes = loads.lightest_first();
    let &(lightest, least) = loads.with_room().first()?;
    let uneven = nodes
        .iter()
        .rev()
        .take_while(|(_, total)| total.saturating_sub(least) >= total.div_ceil(4).max(1));
    uneven.into_iter().find_map(|&(node, total)| {
        let gap = total - least;
        let here = spans.iter().filter(|span| span.node == node);
        let helps = |load| weight(load) <= gap / 3 * 2;
        // Idle spans are not sent away one after another to make up for a hot one.
        let hot = here.clone().filter(|span| {
            let feed = &feeds[span.feed];
            span.load >= policy.hot_load
                && !helps(span.load)
                && helps(span.load / 2)
                && feed.definition.spreads
                && feed.slots.len() < SPANS_PER_NODE_MAX * nodes.len()
        });
        hot.filter_map(|span| split(span, lightest)).next().or_else(|| {
            let closest = |span: &&MeasuredSpan| {
                (weight(span.load).abs_diff(gap / 2), runs_on(&feeds[span.feed], lightest))
            };
            let span = here.filter(|span| helps(span.load)).min_by_key(closest)?;
            Some((
                span.feed,
                vec![Placement { span: span.span.clone(), node: lightest.into(), load: span.load }],
            ))
        })
    })
}

fn split(span: &MeasuredSpan, to: &str) -> Proposal {
    let upper = span.span.intersect(span.upper_half?).filter(|upper| upper.end == span.span.end)?;
    let part = |half, node: &str| Placement { span: half, node: node.into(), load: span.load / 2 };
    Some((span.feed, vec![part(span.span.before(&upper)?, span.node), part(upper, to)]))
}

fn runs_on(feed: &Feed, node: &str) -> bool {
    feed.slots.iter().flat_map(|slot| &slot.writer).any(|writer| writer.node == node)
}

fn weight(load: u64) -> u64 {
    load.saturating_add(SPAN_WEIGHT)
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Ts;
    use spanfeed_engine::State;

    use super::*;

    #[test]
    fn a_full_node_gets_no_span_even_if_it_is_the_lightest_or_the_spans_home() {
        let mut loads = NodeLoads {
            weights: BTreeMap::from([("full".into(), 0), ("other".into(), 1000)]),
            writers: BTreeMap::from([("full".into(), SPANS_MAX), ("other".into(), SPANS_MAX - 1)]),
        };
        let mut slot = Slot::new(State::starting(Span::all(), Ts(1)));
        slot.preferred_node = Some("full".into());
        assert_eq!(loads.choose_node(&slot).as_deref(), Some("other"));
        assert_eq!(loads.choose_node(&slot), None);
    }
}
