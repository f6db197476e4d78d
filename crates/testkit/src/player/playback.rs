//! Hands recorded events to the subscriptions of a client that asks differently from the recorded one.
//!
//! A subscription hears the recorded subscriptions that were made at the same region leader. After a
//! merge there are several, each speaking for its own keys: the subscription is initialized once all
//! of them are, and is resolved as far as the slowest. A client that asks from an earlier ts than the
//! recorded one did gets the recorded rows in between at the end of its scan, as from a store.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use bytes::Bytes;
use spanfeed_proto::cdcpb::change_data_request::Request;
use spanfeed_proto::cdcpb::{self, ChangeDataEvent, ChangeDataRequest, Row, RowType, event::Event};
use spanfeed_proto::pdpb;
use tokio::sync::mpsc::UnboundedSender;
use tonic::Status;

use super::history::{History, is_above};
use super::recording::{RecordedEvent, RecordedSubscription, Recording, RegionLeader};
use crate::client::encode;

pub(super) type Stream = UnboundedSender<Result<ChangeDataEvent, Status>>;

/// How much of a recording has reached the client at its recorded place in the order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    pub live_rows: usize,
    /// Live rows that were played while the client had no subscription for them.
    pub live_rows_unheard: usize,
    pub errors: usize,
}

pub(super) struct Playback {
    pub recording: Recording,
    /// The next event.
    cursor: usize,
    /// What PD has said of the recorded range, in key order.
    regions: Vec<pdpb::Region>,
    pub served: Served,
    running: BTreeMap<usize, Progress>,
    history: History,
    /// For reads at a ts, which may lie ahead of what has been played.
    whole: History,
    /// Whether anybody has ever subscribed.
    pub is_heard: bool,
    last_errors: HashMap<RegionLeader, cdcpb::Error>,
    subscriptions: Vec<Subscription>,
}

#[derive(Default)]
struct Progress {
    initialized: bool,
    resolved: u64,
}

struct Subscription {
    asked: RecordedSubscription,
    request_id: u64,
    checkpoint_ts: u64,
    stream: Stream,
    /// The rows sent, kept until the subscription is initialized.
    scanning: Option<Vec<Row>>,
}

impl Playback {
    pub fn new(mut recording: Recording) -> Self {
        Self {
            history: History::new(&mut recording),
            whole: History::whole(&mut recording),
            is_heard: false,
            recording,
            cursor: 0,
            regions: Vec::new(),
            served: Served::default(),
            running: BTreeMap::new(),
            last_errors: HashMap::new(),
            subscriptions: Vec::new(),
        }
    }

    pub fn handle_request(&mut self, store: u64, stream: &Stream, request: &ChangeDataRequest) {
        if let Some(Request::Deregister(_)) = request.request {
            self.end(|ours| {
                let named =
                    ours.request_id == request.request_id && ours.stream.same_channel(stream);
                named.then(region_not_found)
            });
            return;
        }
        self.is_heard = true;
        self.subscriptions.push(Subscription {
            asked: RecordedSubscription::of(store, request),
            request_id: request.request_id,
            checkpoint_ts: request.checkpoint_ts,
            stream: stream.clone(),
            scanning: Some(Vec::new()),
        });
        self.settle();
    }

    /// PD's regions in key order. A made-up one stands for the keys beside the recorded range, where a
    /// client may send its probe of the API version.
    pub fn view(&self) -> Vec<pdpb::Region> {
        let made_up =
            self.regions.last().cloned().filter(|_| self.recording.snapshot.is_none()).map(
                |mut last| {
                    let region = last.region.as_mut().unwrap();
                    region.id = u64::MAX;
                    (region.start_key, region.end_key) = match self.recording.v1_range {
                        Some(_) => (region.end_key.clone(), encode(b"s").into()),
                        None => (Bytes::new(), self.recording.subscriptions[0].range.start.clone()),
                    };
                    last
                },
            );
        let mut regions: Vec<_> = self.regions.iter().cloned().chain(made_up).collect();
        regions.sort_by_key(|known| bounds(known).start);
        regions
    }

    /// The pairs of a recording of tables, at `ts`.
    pub fn read(&self, range: Range<Vec<u8>>, ts: u64) -> Option<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut pairs = self
            .recording
            .snapshot
            .as_ref()?
            .range(range.clone())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        self.whole.advance(&mut pairs, &range, ts);
        Some(pairs)
    }

    pub fn handle_close(&mut self, stream: &Stream) {
        self.subscriptions.retain(|ours| !ours.stream.same_channel(stream));
    }

    /// Plays the next event, unless it has rows for keys that the client has yet to ask for.
    pub fn play(&mut self) -> bool {
        let step = self.recording.steps[self.cursor].1.clone();
        if let RecordedEvent::Rows { subscription, index, .. } = step
            && self.awaits_client(&self.recording.subscriptions[subscription], index != 0)
        {
            return false;
        }
        self.cursor += 1;
        match step {
            RecordedEvent::Located(located) => self.locate(located),
            RecordedEvent::Rows { subscription, index, rows } => {
                self.play_rows(subscription, index, &rows)
            }
            RecordedEvent::Initialized { subscription } => {
                self.running.entry(subscription).or_default().initialized = true
            }
            RecordedEvent::Resolved { subscription, ts } => self.play_resolved(subscription, ts),
            RecordedEvent::Failed { subscription, error } => {
                let RecordedSubscription { leader, range } =
                    self.recording.subscriptions[subscription].clone();
                self.running.remove(&subscription);
                self.served.errors +=
                    self.end(|ours| ours.hears(leader, &range).then(|| error.clone()));
                self.last_errors.insert(leader, error);
            }
            RecordedEvent::Broken { subscription } => {
                let store = self.recording.subscriptions[subscription].leader.store;
                self.running.remove(&subscription);
                for ours in
                    self.subscriptions.extract_if(.., |ours| ours.asked.leader.store == store)
                {
                    let _ =
                        ours.stream.send(Err(Status::unavailable("the recorded connection broke")));
                }
            }
        }
        self.settle();
        true
    }

    /// Says again how far each recorded subscription is resolved, as idle stores do.
    pub fn repeat_marks(&mut self) {
        let marks: Vec<_> = self
            .running
            .iter()
            .map(|(&subscription, progress)| (subscription, progress.resolved))
            .collect();
        marks.into_iter().for_each(|(subscription, ts)| self.play_resolved(subscription, ts));
    }

    fn awaits_client(&self, subscription: &RecordedSubscription, is_live: bool) -> bool {
        // A feed of tables never asks for most of TiDB's keys.
        if self.recording.snapshot.is_some() {
            return is_live && !self.is_heard;
        }
        let asked =
            self.subscriptions.iter().filter(|ours| ours.asked.leader == subscription.leader);
        self.regions.iter().any(|located| RegionLeader::of(located) == subscription.leader)
            && !covers(asked.map(|ours| &ours.asked.range), &subscription.range)
    }

    /// The recorded subscriber asked for one region at a time, so the regions that replace an old one
    /// are spread over several answers. A client that asks for many at once is told all of them.
    fn locate(&mut self, located: pdpb::Region) {
        self.regions.retain(|known| !overlap(&bounds(known), &bounds(&located)));
        self.regions.push(located);
        let whole = &self.recording.subscriptions[0].range;
        for (_, step) in &self.recording.steps[self.cursor..] {
            let RecordedEvent::Located(next) = step else { continue };
            let known: Vec<_> = self.regions.iter().map(bounds).collect();
            // A recording of tables has a range for each of TiDB's regions.
            if self.recording.snapshot.is_none() && covers(known.iter(), whole) {
                break;
            }
            let next_bounds = bounds(next);
            if !known.iter().any(|range| overlap(range, &next_bounds)) {
                self.regions.push(next.clone());
            }
        }
        self.regions.sort_by_key(|known| bounds(known).start);
    }

    fn play_rows(&mut self, subscription: usize, index: u64, rows: &[Row]) {
        let RecordedSubscription { leader, range } = &self.recording.subscriptions[subscription];
        self.running.entry(subscription).or_default();
        let live = index != 0;
        let mut heard = false;
        for ours in self.subscriptions.iter_mut().filter(|ours| ours.hears(*leader, range)) {
            let wanted = |row: &&Row| {
                let key = encoded(row);
                let spoken_for = range.contains(&key);
                let asked_for = ours.asked.range.contains(&key);
                // A scan ignores the range, but must leave to a sibling the keys that it speaks for.
                if live {
                    asked_for
                } else {
                    is_above(row, ours.checkpoint_ts) && (spoken_for || !asked_for)
                }
            };
            let rows = rows.iter().filter(wanted).cloned().collect();
            ours.send_rows(index, rows);
            heard = true;
        }
        if live {
            *if heard { &mut self.served.live_rows } else { &mut self.served.live_rows_unheard } +=
                rows.len();
        }
        for row in rows.iter().filter(|row| range.contains(&encoded(row))) {
            self.history.apply(row);
        }
    }

    fn play_resolved(&mut self, subscription: usize, ts: u64) {
        let subscriptions = &self.recording.subscriptions;
        self.running.entry(subscription).or_default().resolved = ts;
        let RecordedSubscription { leader, range } = &subscriptions[subscription];
        for ours in self
            .subscriptions
            .iter()
            .filter(|ours| ours.scanning.is_none() && ours.hears(*leader, range))
        {
            let heard = self.running.iter().filter(|(subscription, _)| {
                ours.hears(
                    subscriptions[**subscription].leader,
                    &subscriptions[**subscription].range,
                )
            });
            let ts = heard.map(|(_, progress)| progress.resolved).min().unwrap();
            let mark = cdcpb::ResolvedTs { regions: vec![leader.region], ts, request_id: 0 };
            let _ = ours
                .stream
                .send(Ok(ChangeDataEvent { events: Vec::new(), resolved_ts: Some(mark) }));
        }
    }

    /// Refuses the subscriptions whose region leader is no more, and initializes those whose recorded ones are ready.
    fn settle(&mut self) {
        let running = self
            .running
            .keys()
            .map(|&subscription| self.recording.subscriptions[subscription].leader);
        let leaders: Vec<_> = self.regions.iter().map(RegionLeader::of).chain(running).collect();
        for ours in self.subscriptions.extract_if(.., |ours| !leaders.contains(&ours.asked.leader))
        {
            let error =
                self.last_errors.get(&ours.asked.leader).cloned().unwrap_or_else(region_not_found);
            ours.send(0, Event::Error(error));
        }
        for ours in &mut self.subscriptions {
            let ready = self.running.iter().filter(|(_, progress)| progress.initialized);
            let ready = ready
                .map(|(&subscription, _)| &self.recording.subscriptions[subscription])
                .filter(|subscription| subscription.leader == ours.asked.leader);
            let Some(sent) = ours.scanning.take_if(|_| {
                covers(ready.map(|subscription| &subscription.range), &ours.asked.range)
            }) else {
                continue;
            };
            let mut rows = self.history.scan(ours.asked.range.clone(), ours.checkpoint_ts, &sent);
            rows.push(Row { r#type: RowType::Initialized.into(), ..Default::default() });
            ours.send_rows(0, rows);
        }
    }

    /// Ends the subscriptions for which `error` has one, and counts them.
    fn end(&mut self, error: impl Fn(&Subscription) -> Option<cdcpb::Error>) -> usize {
        let before = self.subscriptions.len();
        self.subscriptions
            .retain(|ours| error(ours).map(|error| ours.send(0, Event::Error(error))).is_none());
        before - self.subscriptions.len()
    }
}

impl Subscription {
    fn hears(&self, leader: RegionLeader, range: &Range<Bytes>) -> bool {
        self.asked.leader == leader && overlap(&self.asked.range, range)
    }

    fn send_rows(&mut self, index: u64, entries: Vec<Row>) {
        if let Some(sent) = &mut self.scanning {
            sent.extend_from_slice(&entries);
        }
        if !entries.is_empty() {
            self.send(index, Event::Entries(cdcpb::Entries { entries }));
        }
    }

    fn send(&self, index: u64, event: Event) {
        let region_id = self.asked.leader.region;
        let request_id = self.request_id;
        let events = vec![cdcpb::Event { region_id, index, request_id, event: Some(event) }];
        let _ = self.stream.send(Ok(ChangeDataEvent { events, resolved_ts: None }));
    }
}

/// No recorded region is unbounded.
pub(super) fn bounds(located: &pdpb::Region) -> Range<Bytes> {
    let region = located.region.as_ref().unwrap();
    region.start_key.clone()..region.end_key.clone()
}

fn overlap(a: &Range<Bytes>, b: &Range<Bytes>) -> bool {
    a.start < b.end && b.start < a.end
}

fn covers<'a>(parts: impl Iterator<Item = &'a Range<Bytes>>, whole: &Range<Bytes>) -> bool {
    let mut parts: Vec<_> = parts.collect();
    parts.sort_by_key(|part| &part.start);
    let extend =
        |reached: &'_ Bytes, part: &Range<Bytes>| part.contains(reached).then(|| part.end.clone());
    parts
        .into_iter()
        .fold(whole.start.clone(), |reached, part| extend(&reached, part).unwrap_or(reached))
        >= whole.end
}

fn encoded(row: &Row) -> Bytes {
    encode(&row.key).into()
}

fn region_not_found() -> cdcpb::Error {
    cdcpb::Error { region_not_found: Some(Default::default()), ..Default::default() }
}
