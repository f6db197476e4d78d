//! The tracker against scripted stores. Timestamps are written in seconds, and PD's clock stands
//! at 100 unless a test moves it, so the horizon is 94.

mod parking;
mod silence;
mod transactions;

use std::time::Duration;

use prost::Message;
use spanfeed_core::metrics::Metrics;
use spanfeed_core::{Budget, Change, Filter, Keyspace, Progress, Span, Ts};
use spanfeed_order::SortCommand;
use spanfeed_proto::cdcpb::change_data_request::Request;
use spanfeed_proto::cdcpb::{self, OpType, RowType, event};
use spanfeed_proto::metapb::RegionEpoch;
use spanfeed_tikv::{Events, Leader, Region};
use tokio::time::Instant;

use super::*;
use crate::ids::StreamId;
use crate::sharing::SCANS_PER_STORE;
use crate::{Config, Event, Sharing, SourceMetrics, Transactions};

struct Rig {
    tracker: Tracker,
    now: Now,
    can_deregister: bool,
    answers_probes: bool,
    /// What PD answers: id, start, end and store of each region.
    layout: Vec<Region>,
    /// The last registration of each region.
    registered: std::collections::BTreeMap<u64, (StreamId, u64)>,
    log: Vec<String>,
    /// Changes that the sink has not taken yet.
    backlog: Vec<Change>,
}

fn secs(seconds: u64) -> Ts {
    Ts::from_parts(seconds * 1000, 0)
}

fn regions(version: u64, layout: &[(u64, &'static str, &'static str, u64)]) -> Vec<Region> {
    let region = |&(id, start, end, store_id)| Region {
        id,
        epoch: RegionEpoch { conf_ver: 1, version },
        span: Span::new(start, end),
        leader: Some(Leader { peer_id: 1, store_id }),
    };
    layout.iter().map(region).collect()
}

impl Rig {
    fn new(layout: Vec<Region>, can_deregister: bool, changes_bytes: usize) -> Self {
        Self::with(layout, can_deregister, changes_bytes, None)
    }

    fn with(
        layout: Vec<Region>,
        can_deregister: bool,
        changes_bytes: usize,
        transactions: Option<Transactions>,
    ) -> Self {
        let config = Config {
            start_ts: secs(10),
            target_ts: Ts::MAX,
            filter: Filter::default(),
            changes: Budget::new(changes_bytes),
            window: transactions.is_none().then(|| Budget::new(1 << 20)),
            transactions,
            sharing: Sharing::of_one_feed(),
            sparse: false,
            metrics: SourceMetrics::new(&Metrics::new("test")),
        };
        let now = Now { instant: Instant::now(), ts: secs(100) };
        let tracker =
            Tracker::new(1, Keyspace::V1, &Progress::new(Span::all(), secs(10)), config, now);
        let mut rig = Self {
            tracker,
            now,
            can_deregister,
            answers_probes: true,
            layout,
            registered: [].into(),
            log: vec![],
            backlog: vec![],
        };
        rig.settle();
        rig
    }

    /// Two regions on one store, both scanned and resolved to 97.
    fn flowing(can_deregister: bool, changes_bytes: usize) -> Self {
        let mut rig = Self::new(
            regions(1, &[(1, "", "m", 1), (2, "m", "", 1)]),
            can_deregister,
            changes_bytes,
        );
        rig.rows(1, "init").rows(2, "init").mark(1, 97).mark(2, 97);
        assert_eq!(rig.take(), "open s1; s1 +1 ..m@10; s1 +2 m..@10");
        rig
    }

    fn settle(&mut self) -> &mut Self {
        loop {
            self.tracker.advance(self.now);
            while let Some(event) = self.tracker.events.pop_front() {
                match event {
                    Event::Changes(changes) => {
                        let show = |c: &Change| {
                            format!("{}@{}", c.key().escape_ascii(), c.ts().unix_secs())
                        };
                        self.log.extend(changes.iter().map(show));
                        self.backlog.extend(changes);
                    }
                    Event::Rewound { span, to } => {
                        self.log.push(format!("rewound {span}@{}", to.unix_secs()))
                    }
                    Event::SpilledPrewrites(SortCommand::SpilledCommits(commits)) => {
                        self.log.push(format!("spilled {}", commits.len()))
                    }
                    Event::Scanned { .. } | Event::SpilledPrewrites(_) | Event::Locked(_) => {}
                }
            }
            if self.tracker.actions.is_empty() {
                return self;
            }
            std::mem::take(&mut self.tracker.actions)
                .into_iter()
                .for_each(|action| self.carry_out(action));
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Locate(span) => {
                let found =
                    self.layout.iter().filter(|region| region.span.intersect(&span).is_some());
                self.tracker.handle_regions(&span, &found.cloned().collect::<Vec<_>>(), self.now);
            }
            Action::Open { stream, .. } => {
                self.tracker.handle_opened(stream, self.can_deregister);
                self.log.push(format!("open s{}", stream.0));
            }
            Action::ClearLocks(keys) => {
                self.log.extend(keys.iter().map(|key| format!("clear {}..", key.escape_ascii())))
            }
            Action::Silent(_) => {}
            Action::Close(stream) => self.log.push(format!("close s{}", stream.0)),
            Action::Send { stream, request }
                if matches!(request.request, Some(Request::Deregister(_))) =>
            {
                self.log.push(format!("s{} -{}", stream.0, request.region_id));
            }
            Action::Send { stream, request } if request.region_id == u64::MAX => {
                self.registered.insert(request.region_id, (stream, request.request_id));
                if self.answers_probes {
                    self.error(request.region_id);
                } else {
                    self.log.push(format!("probe s{}", stream.0));
                }
            }
            Action::Send { stream, request } => {
                self.registered.insert(request.region_id, (stream, request.request_id));
                let span = Span::new(request.start_key, request.end_key);
                let from = Ts(request.checkpoint_ts);
                self.log.push(format!(
                    "s{} +{} {span}@{}",
                    stream.0,
                    request.region_id,
                    from.unix_secs()
                ));
            }
        }
    }

    fn send(&mut self, region_id: u64, event: event::Event) -> &mut Self {
        let (stream, message) = self.message(region_id, event);
        self.tracker.handle_message(stream, message, self.now).unwrap();
        self.settle()
    }

    fn message(&self, region_id: u64, event: event::Event) -> (StreamId, Events) {
        let (stream, request_id) = self.registered[&region_id];
        let events = vec![cdcpb::Event { region_id, request_id, index: 0, event: Some(event) }];
        let wire = cdcpb::ChangeDataEvent { events, resolved_ts: None }.encode_to_vec();
        (stream, Events::decode(&wire[..]).unwrap())
    }

    fn rows(&mut self, region_id: u64, rows: &str) -> &mut Self {
        self.send(region_id, entries(rows))
    }

    fn mark(&mut self, region_id: u64, seconds: u64) -> &mut Self {
        let resolved_ts = Some(cdcpb::ResolvedTs {
            regions: vec![region_id],
            ts: secs(seconds).0,
            request_id: 0,
        });
        let message = Events { events: vec![], resolved_ts };
        self.tracker.handle_message(self.registered[&region_id].0, message, self.now).unwrap();
        self.settle()
    }

    fn error(&mut self, region_id: u64) -> &mut Self {
        self.send(region_id, event::Event::Error(cdcpb::Error::default()))
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now.instant += Duration::from_secs(seconds);
        self.settle()
    }

    fn drain(&mut self) -> &mut Self {
        self.backlog.clear();
        self.settle()
    }

    fn take(&mut self) -> String {
        std::mem::take(&mut self.log).join("; ")
    }

    fn resolved(&self) -> u64 {
        self.tracker.pieces.resolved().unix_secs()
    }
}

/// One event of `key@seconds` rows and `init`.
fn entries(rows: &str) -> event::Event {
    let row = |text: &str| match text.split_once('@') {
        None => cdcpb::Row { r#type: RowType::Initialized.into(), ..Default::default() },
        Some((key, seconds)) => cdcpb::Row {
            r#type: RowType::Committed.into(),
            op_type: OpType::Put.into(),
            key: key.to_owned().into(),
            commit_ts: secs(seconds.parse().unwrap()).0,
            ..Default::default()
        },
    };
    event::Event::Entries(cdcpb::Entries { entries: rows.split(' ').map(row).collect() })
}

#[test]
fn marks_count_only_after_the_scan_and_never_fall_back() {
    let mut rig = Rig::new(regions(1, &[(1, "", "", 1)]), true, 1 << 20);
    assert_eq!(rig.mark(1, 97).resolved(), 10);
    assert_eq!(rig.rows(1, "init").mark(1, 97).mark(1, 0).resolved(), 94);
}

#[test]
fn rows_outside_the_piece_or_before_the_start_are_dropped() {
    assert_eq!(Rig::flowing(true, 1 << 20).rows(1, "a@98 z@98 b@10").take(), "a@98");
}

#[test]
fn a_damaged_row_ends_the_stream_and_no_mark_passes_it() {
    let mut rig = Rig::flowing(true, 1 << 20);
    let (stream, mut message) = rig.message(1, entries("a@98 b@98"));
    let rows = message.events[0].rows.as_mut().unwrap();
    rows.truncate(rows.len() - 1);
    message.resolved_ts =
        Some(cdcpb::ResolvedTs { regions: vec![1, 2], ts: secs(200).0, request_id: 0 });
    let error = rig.tracker.handle_message(stream, message, rig.now).unwrap_err();
    assert_eq!(error.kind(), spanfeed_core::ErrorKind::Unavailable);
    assert_eq!((rig.settle().take(), rig.resolved()), ("a@98".into(), 94));
}

#[test]
fn a_split_resumes_with_the_margin_and_repeats_nothing() {
    let mut rig = Rig::flowing(true, 1 << 20);
    rig.layout = regions(2, &[(3, "", "f", 1), (1, "f", "m", 1), (2, "m", "", 1)]);
    rig.rows(1, "a@98 g@98").error(1).wait(1);
    assert_eq!(rig.take(), "a@98; g@98; s1 +3 ..f@94; s1 +1 f..m@94");
    assert_eq!(rig.rows(3, "a@98 b@96 init").rows(1, "g@97").take(), "b@96");
}

#[test]
fn a_merge_ends_as_one_subscription_from_the_slower_half() {
    let mut rig = Rig::flowing(true, 1 << 20);
    rig.layout = regions(2, &[(2, "", "", 1)]);
    rig.mark(2, 99).error(2).wait(1).error(1).wait(1);
    assert_eq!(rig.take(), "s1 +2 m..@96; close s1; open s2; s2 +2 ..@94");
    assert_eq!(rig.tracker.pieces.len(), 1);
}

#[test]
fn a_row_below_the_margin_rewinds_its_piece() {
    let mut rig = Rig::flowing(true, 1 << 20);
    assert_eq!(rig.rows(1, "a@50").take(), "rewound ..m@49; s1 -1; open s2; s2 +1 ..m@49");
    assert_eq!(rig.resolved(), 49);
    assert_eq!(rig.rows(1, "a@50 init").mark(1, 97).take(), "a@50");
    assert_eq!(rig.resolved(), 94);
}

#[test]
fn a_spoilt_scan_runs_to_its_end_and_holds_the_frontier() {
    let mut rig = Rig::new(regions(1, &[(1, "", "", 1)]), true, 1 << 20);
    rig.take();
    assert_eq!(rig.rows(1, "m@90 a@80 z@70 init").take(), "m@90; z@70");
    assert_eq!(rig.mark(1, 97).take(), "close s1; open s2; s2 +1 ..@79");
    assert_eq!(rig.resolved(), 10);
}

#[test]
fn past_the_budget_a_region_is_let_go_until_there_is_room() {
    for (can_deregister, leaving) in [(true, "a@98; s1 -1"), (false, "a@98")] {
        let mut rig = Rig::flowing(can_deregister, 100);
        assert_eq!(
            rig.rows(1, "a@98").rows(1, "b@99").rows(1, "c@99").mark(1, 200).take(),
            leaving
        );
        assert_eq!(rig.drain().take(), "open s2; s2 +1 ..m@94");
        assert_eq!(rig.rows(1, "a@98 b@99 c@99 init").take(), "b@99; c@99");
    }
}

#[test]
fn a_scan_pauses_its_stream_and_ends_only_if_the_sink_stalls() {
    let mut rig = Rig::new(regions(1, &[(1, "", "", 1)]), true, 100);
    rig.rows(1, "a@20").rows(1, "b@20");
    assert!(!rig.tracker.may_read(StreamId(1)));
    assert!(rig.drain().tracker.may_read(StreamId(1)));
    assert_eq!(rig.rows(1, "c@20").take(), "open s1; s1 +1 ..@10; a@20; b@20; c@20");
    (0..12).for_each(|_| _ = rig.wait(4));
    assert_eq!(rig.take(), "close s1");
}

#[test]
fn a_silent_region_subscribes_again_and_its_neighbour_is_untouched() {
    let mut rig = Rig::flowing(true, 1 << 20);
    (0..3).for_each(|_| _ = rig.mark(2, 97).wait(4));
    assert_eq!(rig.take(), "s1 -1; open s2; s2 +1 ..m@94");
}

#[test]
fn the_late_end_of_an_old_stream_leaves_its_replacement_alone() {
    let mut rig = Rig::flowing(true, 1 << 20);
    rig.tracker.handle_ended(StreamId(1), rig.now);
    assert_eq!(rig.wait(1).take(), "close s1; open s2; s2 +1 ..m@94; s2 +2 m..@94");
    rig.tracker.handle_ended(StreamId(1), rig.now);
    assert_eq!(rig.wait(1).take(), "");
}

#[test]
fn the_middle_follows_the_load() {
    let layout =
        regions(1, &[(1, "", "d", 1), (2, "d", "m", 1), (3, "m", "t", 1), (4, "t", "", 1)]);
    let mut rig = Rig::new(layout, true, 1 << 20);
    assert_eq!(rig.tracker.pieces.middle(|_| true).unwrap(), "m");
    assert_eq!(rig.rows(4, "u@20 v@20 w@20").tracker.pieces.middle(|_| true).unwrap(), "t");
}

#[test]
fn scans_are_capped_and_a_dead_store_gives_up_its_whole_queue() {
    let bound = |index: u64| {
        if index.is_multiple_of(10_000) { String::new() } else { format!("{index:05}") }
    };
    let on_store = |store_id| -> Vec<_> {
        let template = regions(1, &[(0, "", "", store_id)]).remove(0);
        (0..10_000)
            .map(|id| Region { id, span: Span::new(bound(id), bound(id + 1)), ..template.clone() })
            .collect()
    };
    let mut rig = Rig::new(on_store(1), true, 1 << 20);
    assert_eq!(rig.take().matches("s1 +").count(), SCANS_PER_STORE);
    assert_eq!(rig.rows(0, "init").take(), "s1 +16 00016..00017@10");
    rig.layout = on_store(2);
    rig.tracker.handle_ended(StreamId(1), rig.now);
    assert_eq!(rig.wait(1).take().matches("s2 +").count(), SCANS_PER_STORE);
    assert_eq!(rig.tracker.streams.store(2).queue.len(), 10_000 - SCANS_PER_STORE);
}
