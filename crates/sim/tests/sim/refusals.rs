//! Replays every call of the `refusals` recording, and expects what the real servers answered.
//!
//! Ids and addresses are translated. The cluster's clock is set to the recording's, so times need only be close.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;
use regex::{Captures, Regex};
use serde_json::Value;
use spanfeed_proto::cdcpb::{self, ChangeDataEvent, ChangeDataRequest, OpType, event};
use spanfeed_proto::keyspacepb::{LoadKeyspaceRequest, LoadKeyspaceResponse};
use spanfeed_proto::kvrpcpb::*;
use spanfeed_proto::pdpb::*;
use spanfeed_sim::{Cluster, DEFAULT};
use tonic::Status;

use crate::client::*;

/// The oldest row of the recording was written 85 s before it starts, and it lasts 38 s.
const CLOSE_SECS: u64 = 180;

#[tokio::test]
async fn every_recorded_case_gets_the_recorded_answer() {
    let calls = recording();
    let replay = Replay::prepare(&calls).await;
    let mut cases = BTreeSet::new();
    for call in &calls {
        replay.call(call).await;
        cases.extend(Some(&call.case).filter(|case| !case.is_empty()));
    }
    assert_eq!((calls.len(), cases.len()), (74, 47));
    assert_eq!(replay.cluster.violations(), [""; 0]);
}

struct Call {
    case: String,
    method: String,
    server: String,
    features: String,
    unix_ms: u64,
    steps: Vec<Step>,
    status: (i32, String),
}

enum Step {
    Request(Vec<u8>),
    Response(Vec<u8>),
}

fn recording() -> Vec<Call> {
    let file = include_bytes!("../../../../testdata/recordings/refusals/grpc.jsonl.gz");
    let mut calls = BTreeMap::new();
    for line in BufReader::new(flate2::read::GzDecoder::new(&file[..])).lines() {
        let line: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let text = |field: &str| line[field].as_str().unwrap_or_default().to_owned();
        let wire = base64_simd::STANDARD.decode_to_vec(text("wire")).unwrap();
        let call = calls.entry(line["call"].as_u64().unwrap()).or_insert_with(|| Call {
            case: text("case"),
            method: text("method"),
            server: text("server"),
            features: text("features"),
            unix_ms: line["unix_ms"].as_u64().unwrap(),
            steps: Vec::new(),
            status: Default::default(),
        });
        match text("kind").as_str() {
            "request" => call.steps.push(Step::Request(wire)),
            "response" => call.steps.push(Step::Response(wire)),
            "close" => call.status = (text("status").parse().unwrap(), text("message")),
            _ => {}
        }
    }
    calls.into_values().collect()
}

impl Call {
    fn responses<A: Message + Default>(&self) -> impl Iterator<Item = A> {
        self.steps.iter().filter_map(|step| match step {
            Step::Response(wire) => Some(A::decode(&wire[..]).unwrap()),
            Step::Request(_) => None,
        })
    }
}

struct Replay {
    cluster: Cluster,
    /// Of the cluster, its regions and their peers: from the recorded to the simulated. Store ids are the same.
    ids: BTreeMap<u64, u64>,
    id: Regex,
    address: Regex,
    time: Regex,
}

impl Replay {
    /// Brings a cluster to the state in which the recording starts.
    async fn prepare(calls: &[Call]) -> Self {
        let case = |name: &str| calls.iter().find(|call| call.case == name).unwrap();
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        let cluster = start(|config| {
            (config.pd_members, config.keyspaces) = (1, vec!["second".into()]);
            config.clock_skew_ms = calls[0].unix_ms as i64 - now_ms;
        })
        .await;
        cluster.split(DEFAULT, "m").unwrap();

        let recorded: ScanRegionsResponse = case("scan-all-regions").responses().next().unwrap();
        for (region, leader) in cluster.regions().iter().zip(&recorded.leaders) {
            cluster.move_leader_to(region.id, leader.store_id);
        }
        let request = ScanRegionsRequest { header: header(&cluster), ..Default::default() };
        let simulated: ScanRegionsResponse = ask_pd(&cluster, "ScanRegions", request).await;
        let mut ids = BTreeMap::from([(recorded.header.unwrap().cluster_id, cluster.cluster_id())]);
        for (theirs, ours) in recorded.region_metas.iter().zip(&simulated.region_metas) {
            ids.insert(theirs.id, ours.id);
            ids.extend(
                theirs.peers.iter().zip(&ours.peers).map(|(theirs, ours)| (theirs.id, ours.id)),
            );
        }

        // The keys from before the recording are known only from its one scan.
        let events = case("scan-ignores-the-range")
            .responses::<ChangeDataEvent>()
            .flat_map(|message| message.events);
        for event in events {
            let Some(event::Event::Entries(rows)) = event.event else { continue };
            for row in rows.entries.iter().filter(|row| {
                row.commit_ts != 0 && millis(row.commit_ts) < calls[0].unix_ms - 10_000
            }) {
                let expiry = row.expire_ts_unix_secs;
                let ttl = if expiry == 0 {
                    0
                } else {
                    expiry.saturating_sub(calls[0].unix_ms / 1000).max(1)
                };
                match row.op_type() {
                    OpType::Put => cluster.put_with_ttl(DEFAULT, &row.key[4..], &row.value, ttl),
                    _ => cluster.delete(DEFAULT, &row.key[4..]),
                };
            }
        }
        // This write is refused once the new leader has its timestamps, and then for another reason.
        let route = Route::of(&cluster, "a").await;
        until("the leader is ready", async || {
            route.put("z", "").await.unwrap().region_error.unwrap().key_not_in_region.is_some()
        })
        .await;

        let [id, address, time] = [
            r"(\bid: |region_id: |cluster_id: |current: |need |region |regions: \[)(\d+)",
            r#"127\.0\.0\.1:\d+|name: "pd(-0)?", member_id: \d+|logical: \d+"#,
            r"(physical: |\bts: |_ts: |ResolvedTs\(|expire_ts_unix_secs: |ttl: )(\d+)",
        ]
        .map(|pattern| Regex::new(pattern).unwrap());
        Self { cluster, ids, id, address, time }
    }

    async fn call(&self, call: &Call) {
        macro_rules! pd {
            ($request:ty => $response:ty $(, $id:ident)?) => {
                self.exchange::<$request, $response>(call, |request| {
                    request.header.iter_mut().for_each(|header| self.translate(&mut header.cluster_id));
                    $(self.translate(&mut request.$id);)?
                }, |_| ()).await
            };
        }
        macro_rules! store {
            ($request:ty => $response:ty) => {
                self.exchange::<$request, $response>(
                    call,
                    |request| {
                        let context = request.context.as_mut().unwrap();
                        self.translate(&mut context.region_id);
                        self.translate(&mut context.peer.as_mut().unwrap().id);
                    },
                    |response| response.region_error.iter_mut().for_each(cut_timestamp_off_key),
                )
                .await
            };
        }
        match call.method.rsplit('/').next().unwrap() {
            "GetMembers" => pd!(GetMembersRequest => GetMembersResponse),
            "Tso" => pd!(TsoRequest => TsoResponse),
            "GetRegion" => pd!(GetRegionRequest => GetRegionResponse),
            "GetRegionByID" => pd!(GetRegionByIdRequest => GetRegionResponse, region_id),
            "ScanRegions" => pd!(ScanRegionsRequest => ScanRegionsResponse),
            "GetStore" => pd!(GetStoreRequest => GetStoreResponse),
            "GetAllStores" => pd!(GetAllStoresRequest => GetAllStoresResponse),
            "LoadKeyspace" => pd!(LoadKeyspaceRequest => LoadKeyspaceResponse),
            "UpdateServiceGCSafePoint" => {
                pd!(UpdateServiceGcSafePointRequest => UpdateServiceGcSafePointResponse)
            }
            "GetGCSafePoint" => pd!(GetGcSafePointRequest => GetGcSafePointResponse),
            "RawBatchPut" => store!(RawBatchPutRequest => RawBatchPutResponse),
            "RawBatchDelete" => store!(RawBatchDeleteRequest => RawBatchDeleteResponse),
            "RawGetKeyTTL" => store!(RawGetKeyTtlRequest => RawGetKeyTtlResponse),
            "RawBatchGet" => store!(RawBatchGetRequest => RawBatchGetResponse),
            "RawScan" => store!(RawScanRequest => RawScanResponse),
            "RawChecksum" => store!(RawChecksumRequest => RawChecksumResponse),
            "EventFeed" | "EventFeedV2" => self.feed(call).await,
            other => panic!("{other} is not replayed"),
        }
    }

    /// One response for each request. On the wire, a unary call is a stream of one.
    async fn exchange<Q, A>(&self, call: &Call, adapt: impl Fn(&mut Q), tidy: impl Fn(&mut A))
    where
        Q: Message + Default + 'static,
        A: Message + Default + Debug + 'static,
    {
        let mut stream = Duplex::<Q, A>::open(self.addr(call), &call.method, None);
        for step in &call.steps {
            match step {
                Step::Request(wire) => {
                    let mut request = Q::decode(&wire[..]).unwrap();
                    adapt(&mut request);
                    stream.send(request);
                    if !call.method.ends_with("Tso") {
                        stream.half_close();
                    }
                }
                Step::Response(wire) => {
                    let (mut recorded, mut simulated) =
                        (A::decode(&wire[..]).unwrap(), stream.next().await.unwrap().unwrap());
                    tidy(&mut recorded);
                    tidy(&mut simulated);
                    self.assert_same(call, &recorded, &simulated);
                }
            }
        }
        stream.half_close();
        let status = stream.next().await.map_or_else(
            |status| status,
            |more| more.map_or(Status::ok(""), |more| panic!("{more:?}")),
        );
        self.assert_same(call, &call.status, &(status.code() as i32, status.message()));
    }

    /// Resolved timestamps come at their own pace, so each recorded one must come, and only such ones may.
    async fn feed(&self, call: &Call) {
        let features = Some(call.features.as_str()).filter(|features| !features.is_empty());
        let mut feed = Feed::over(Duplex::open(self.addr(call), &call.method, features));
        let marks: Vec<Item> = call.responses().flat_map(items).filter(is_mark).collect();
        let expect_mark = |item: &Item| {
            assert!(
                is_mark(item) && marks.iter().any(|mark| self.same(mark, item)),
                "{}: {item:?}",
                call.case
            )
        };
        for step in &call.steps {
            match step {
                Step::Request(wire) => {
                    let mut request = ChangeDataRequest::decode(&wire[..]).unwrap();
                    self.translate(&mut request.header.as_mut().unwrap().cluster_id);
                    self.translate(&mut request.region_id);
                    feed.send(request);
                }
                Step::Response(wire) => {
                    for recorded in items(ChangeDataEvent::decode(&wire[..]).unwrap()) {
                        let mut simulated = feed.item().await;
                        while is_mark(&simulated) && !self.same(&recorded, &simulated) {
                            expect_mark(&simulated);
                            simulated = feed.item().await;
                        }
                        self.assert_same(call, &recorded, &simulated);
                    }
                }
            }
        }
        if marks.is_empty() && call.status.0 == tonic::Code::Cancelled as i32 {
            assert!(
                tokio::time::timeout(QUIET, feed.item()).await.is_err(),
                "{}: the stream goes on",
                call.case
            );
        }
        feed.stream.half_close();
        let status = loop {
            match feed.stream.next().await {
                Ok(message) => items(message.expect("the stream ended with OK"))
                    .for_each(|item| expect_mark(&item)),
                Err(status) => break status,
            }
        };
        self.assert_same(call, &call.status, &(status.code() as i32, status.message()));
    }

    fn addr(&self, call: &Call) -> SocketAddr {
        match call.server.as_str() {
            "pd" => self.cluster.pd_addrs()[0],
            "store2" => self.cluster.store_addr(1),
            "store1" => self.cluster.store_addr(4),
            other => panic!("unknown server {other}"),
        }
    }

    fn translate(&self, id: &mut u64) {
        *id = *self.ids.get(id).unwrap_or(id);
    }

    fn assert_same(&self, call: &Call, recorded: &impl Debug, simulated: &impl Debug) {
        assert!(
            self.same(recorded, simulated),
            "{} {}\nrecorded  {recorded:?}\nsimulated {simulated:?}",
            call.method,
            call.case
        );
    }

    fn same(&self, recorded: &impl Debug, simulated: &impl Debug) -> bool {
        let translated = |found: &Captures| {
            let mut id = found[2].parse().unwrap();
            self.translate(&mut id);
            format!("{}{id}", &found[1])
        };
        let recorded = self.id.replace_all(&format!("{recorded:?}"), translated).into_owned();
        let [recorded, simulated] = [recorded, format!("{simulated:?}")]
            .map(|text| self.address.replace_all(&text, "").into_owned());
        let is_close = |(a, b): (Captures, Captures)| {
            let slack = match &a[1] {
                "ttl: " if &a[2] == "0" => 0,
                "ttl: " => TIMEOUT.as_secs(),
                "expire_ts_unix_secs: " => CLOSE_SECS,
                "physical: " => CLOSE_SECS * 1000,
                _ => (CLOSE_SECS * 1000) << 18,
            };
            a[2].parse::<u64>().unwrap().abs_diff(b[2].parse().unwrap()) <= slack
        };
        self.time.replace_all(&recorded, "$1") == self.time.replace_all(&simulated, "$1")
            && self
                .time
                .captures_iter(&recorded)
                .zip(self.time.captures_iter(&simulated))
                .all(is_close)
    }
}

fn items(message: ChangeDataEvent) -> impl Iterator<Item = Item> {
    message.events.into_iter().map(Item::Event).chain(message.resolved_ts.map(Item::Resolved))
}

fn is_mark(item: &Item) -> bool {
    matches!(
        item,
        Item::Resolved(_)
            | Item::Event(cdcpb::Event { event: Some(event::Event::ResolvedTs(_)), .. })
    )
}

fn cut_timestamp_off_key(error: &mut spanfeed_proto::errorpb::Error) {
    if let Some(detail) = &mut error.key_not_in_region {
        let ts = detail.key.split_off(detail.key.len() - 8);
        error.message = error.message.replace(&hex::encode_upper(ts), "");
    }
}
