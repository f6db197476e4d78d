//! Fuzz target: the records in etcd, and what the owner and a node make of them.

use spanfeed_core::Ts;

use crate::agent::Agent;
use crate::{Policy, View, record, scheduler};

spanfeed_fuzzkit::targets!(records: 1000);

/// One key and its value a line.
fn records(input: &[u8]) -> Option<()> {
    let mut view = View::default();
    for (key, value) in str::from_utf8(input).ok()?.lines().filter_map(|it| it.split_once(' ')) {
        view.apply(key, Some(value.as_bytes()), 1);
    }
    for (_, feed) in view.feeds() {
        assert!(view.checkpoint(feed) <= view.resolved(feed).min(view.needed_ts(feed)));
    }
    Agent::new("n1".into()).reconcile(&view);
    let policy = Policy { split_regions: 2, hot_load: 2 };
    for (id, feed) in scheduler::plan(&view, policy, Ts(2000), 5000).feeds {
        let Some(feed) = feed else { continue };
        let key = format!("feed/{id}");
        let span = view.feeds[&id].value.span();
        view.apply(&key, Some(&record::encode(&feed)), 2);
        assert_eq!((view.unreadable.get(&key), feed.span()), (None, span));
    }
    view.unreadable.is_empty().then_some(())
}
