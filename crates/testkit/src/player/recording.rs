//! A recording of one subscriber's traffic with real servers, read into events.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use flate2::read::GzDecoder;
use prost::Message;
use serde_json::Value;
use spanfeed_proto::cdcpb::{self, ChangeDataEvent, ChangeDataRequest, Row, RowType, event::Event};
use spanfeed_proto::{metapb, pdpb};

use crate::{Contents, StoredValue, ms_of_ts};

/// One of the `raw-*`, `txn-*` or `table-*` folders of `testdata/recordings`.
pub struct Recording {
    /// The name of the keyspace that was subscribed to.
    pub keyspace: String,
    /// In txn mode, each line of `writes.jsonl`.
    pub transactions: Option<Vec<Value>>,
    /// What the recorded subscriber started from.
    pub start_ts: u64,
    /// Taken after the last write.
    pub end_ts: u64,
    /// What the source held in the end, with the TTLs that were left at `end_ts`.
    pub expected: Contents,
    /// In table mode, the meta keys and the rows at `start_ts`.
    pub(super) snapshot: Option<BTreeMap<Vec<u8>, Vec<u8>>>,
    /// On API V1, the subscribed keys in hex.
    pub(super) v1_range: Option<[String; 2]>,
    pub(super) keyspace_id: u32,
    pub(super) cluster_id: u64,
    pub(super) stores: BTreeMap<u64, metapb::Store>,
    pub(super) subscriptions: Vec<RecordedSubscription>,
    /// With the Unix milliseconds at which each was recorded.
    pub(super) steps: Vec<(u64, RecordedEvent)>,
}

/// One recorded subscription.
#[derive(Clone)]
pub(super) struct RecordedSubscription {
    pub leader: RegionLeader,
    /// Encoded keys.
    pub range: Range<Bytes>,
}

/// One version of a region on one store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RegionLeader {
    pub store: u64,
    pub region: u64,
    pub version: u64,
}

/// `subscription` is an index into [`Recording::subscriptions`].
#[derive(Clone)]
pub(super) enum RecordedEvent {
    /// PD described a region.
    Located(pdpb::Region),
    /// `index` is the Raft index of live rows, and 0 in a scan.
    Rows {
        subscription: usize,
        index: u64,
        rows: Vec<Row>,
    },
    Initialized {
        subscription: usize,
    },
    Resolved {
        subscription: usize,
        ts: u64,
    },
    Failed {
        subscription: usize,
        error: cdcpb::Error,
    },
    /// The connection broke.
    Broken {
        subscription: usize,
    },
}

impl Recording {
    pub fn load(folder: &Path) -> Self {
        let about: Value =
            serde_json::from_slice(&fs::read(folder.join("about.json")).unwrap()).unwrap();
        let range = ["start_key", "end_key"].map(|name| about[name].as_str().unwrap().to_owned());
        let keyspace_id = u32::from_str_radix(&range[0][2..], 16).ok();
        let writes = || gzipped_lines(&folder.join("writes.jsonl.gz")).collect();
        let mut recording = Self {
            transactions: (about["mode"] == "txn").then(writes),
            start_ts: about["start_ts"].as_str().unwrap().parse().unwrap(),
            v1_range: keyspace_id.is_none().then_some(range),
            keyspace: about["keyspace"].as_str().unwrap_or("DEFAULT").to_owned(),
            end_ts: about["end_ts"].as_str().unwrap().parse().unwrap(),
            expected: Contents::default(),
            snapshot: None,
            keyspace_id: keyspace_id.unwrap_or(0),
            cluster_id: 0,
            stores: BTreeMap::new(),
            subscriptions: Vec::new(),
            steps: Vec::new(),
        };
        recording.read_traffic(&folder.join("grpc.jsonl.gz"));

        if about["mode"] == "table" {
            let pairs = gzipped_lines(&folder.join("snapshot.jsonl.gz"))
                .map(|line| (base64(&line["key"]), base64(&line["value"])));
            return Self { snapshot: Some(pairs.collect()), ..recording };
        }
        let expiries: HashMap<_, _> = recording
            .rows_mut()
            .map(|row| ((row.key[4..].to_vec(), row.value.to_vec()), row.expire_ts_unix_secs))
            .collect();
        for line in gzipped_lines(&folder.join("final.jsonl.gz")) {
            let pair = (base64(&line["key"]), base64(&line["value"]));
            let ttl = if line["expires"] == true {
                expiries[&pair] - ms_of_ts(recording.end_ts) / 1000
            } else {
                0
            };
            recording.expected.0.insert(pair.0, StoredValue::new(pair.1, ttl));
        }
        recording
    }

    /// Every recorded row, in order of arrival.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        self.steps.iter_mut().flat_map(|(_, step)| match step {
            RecordedEvent::Rows { rows, .. } => rows.as_mut_slice(),
            _ => &mut [],
        })
    }

    fn read_traffic(&mut self, path: &Path) {
        // The recorded subscriber opens one call for each subscription, right after asking for its store.
        let mut subscription_of_call = HashMap::new();
        let mut region_leaders = Vec::new();
        let mut store_of_server = HashMap::new();
        for line in gzipped_lines(path) {
            let call = line["call"].as_u64().unwrap();
            let unix_ms = line["unix_ms"].as_u64().unwrap();
            let wire = Bytes::from(base64(&line["wire"]));
            let method = line["method"].as_str().unwrap().rsplit('/').next().unwrap();
            let steps =
                match (method, line["kind"].as_str().unwrap(), subscription_of_call.get(&call)) {
                    ("GetStore", "response", _) => {
                        let answer = pdpb::GetStoreResponse::decode(wire).unwrap();
                        self.cluster_id = answer.header.unwrap().cluster_id;
                        self.stores.extend(answer.store.map(|store| (store.id, store)));
                        continue;
                    }
                    ("ScanRegions", "response", _) => {
                        let regions = pdpb::ScanRegionsResponse::decode(wire).unwrap().regions;
                        region_leaders.extend(regions.iter().map(RegionLeader::of));
                        regions.into_iter().map(RecordedEvent::Located).collect()
                    }
                    ("EventFeed", "request", _) => {
                        let request = ChangeDataRequest::decode(wire).unwrap();
                        // Servers go by a name. A name stands for the leader that PD gave when it is first used.
                        let leader = region_leaders
                            .iter()
                            .rfind(|leader| leader.region == request.region_id)
                            .unwrap();
                        let store = *store_of_server
                            .entry(line["server"].to_string())
                            .or_insert(leader.store);
                        subscription_of_call.insert(call, self.subscriptions.len());
                        self.subscriptions.push(RecordedSubscription::of(store, &request));
                        continue;
                    }
                    ("EventFeed", "response", Some(&subscription)) => {
                        steps_of(subscription, ChangeDataEvent::decode(wire).unwrap())
                    }
                    ("EventFeed", "close", Some(&subscription)) if line["status"] == "broken" => {
                        vec![RecordedEvent::Broken { subscription }]
                    }
                    _ => continue,
                };
            self.steps.extend(steps.into_iter().map(|step| (unix_ms, step)));
        }
    }
}

impl RecordedSubscription {
    pub fn of(store: u64, request: &ChangeDataRequest) -> Self {
        let leader = RegionLeader {
            store,
            region: request.region_id,
            version: request.region_epoch.unwrap().version,
        };
        Self { leader, range: request.start_key.clone()..request.end_key.clone() }
    }
}

impl RegionLeader {
    pub fn of(located: &pdpb::Region) -> Self {
        let region = located.region.as_ref().unwrap();
        let leader = located.leader.unwrap_or_default();
        Self {
            store: leader.store_id,
            region: region.id,
            version: region.region_epoch.unwrap().version,
        }
    }
}

fn steps_of(subscription: usize, message: ChangeDataEvent) -> Vec<RecordedEvent> {
    let mut steps = Vec::from_iter(
        message.resolved_ts.map(|mark| RecordedEvent::Resolved { subscription, ts: mark.ts }),
    );
    for event in message.events {
        match event.event.unwrap() {
            Event::Entries(cdcpb::Entries { entries: mut rows }) => {
                let end = rows.pop_if(|row| row.r#type() == RowType::Initialized);
                steps.push(RecordedEvent::Rows { subscription, index: event.index, rows });
                steps.extend(end.map(|_| RecordedEvent::Initialized { subscription }));
            }
            Event::Error(error) => steps.push(RecordedEvent::Failed { subscription, error }),
            Event::ResolvedTs(ts) => steps.push(RecordedEvent::Resolved { subscription, ts }),
        }
    }
    steps
}

pub fn gzipped(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut GzDecoder::new(File::open(path).unwrap()), &mut bytes).unwrap();
    bytes
}

pub fn gzipped_lines(path: &Path) -> impl Iterator<Item = Value> + use<> {
    let file = BufReader::new(GzDecoder::new(File::open(path).unwrap()));
    file.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

fn base64(text: &Value) -> Vec<u8> {
    base64_simd::STANDARD.decode_to_vec(text.as_str().unwrap_or_default()).unwrap()
}
