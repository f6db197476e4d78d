//! Calls to one region and the rows that they cause, as text without anything that differs from run to run.

use std::collections::HashMap;
use std::fmt::Debug;

use futures::{StreamExt, stream};
use spanfeed_proto::cdcpb::change_data_client::ChangeDataClient;
use spanfeed_proto::cdcpb::{ChangeDataEvent, ChangeDataRequest, Header, Row, RowType, event};
use spanfeed_proto::errorpb;
use spanfeed_proto::kvrpcpb::Context;
use spanfeed_proto::metapb::Region;
use tonic::Streaming;

use crate::txn::rpc::Rpc;
use crate::{Cluster, DEADLINE, TxnClient, ms_of_ts, until};

/// Written after each call. Its row comes after those of the call.
const MARKER: &str = "marker";
/// What is kept of an error's text, which otherwise shows TiKV's inner types.
const CAUSES: [&str; 12] = [
    "is out of",
    "ApiVersionNotMatched",
    "InvalidKeyMode",
    "InvalidKeyRangeMode",
    "InvalidReqRange",
    "InvalidTxnTso",
    "KeyTooLarge",
    "PessimisticLockNotFound",
    "TxnLockNotFound",
    "WriteConflict",
    "Committed",
    "LockTypeNotMatch",
];

pub struct Transcript {
    pub client: TxnClient,
    /// The transaction source of the next calls.
    pub source: u64,
    pub lines: Vec<String>,
    names: HashMap<u64, String>,
    feed: Streaming<ChangeDataEvent>,
}

impl Transcript {
    pub async fn open(cluster: &Cluster) -> Self {
        let client = cluster.txn().clone();
        client.get(MARKER).await;
        let mut feed = subscribe(&client, false).await;
        rows_until(&mut feed, |row| row.r#type() == RowType::Initialized).await;
        Self { client, source: 0, lines: Vec::new(), names: HashMap::new(), feed }
    }

    /// Its neighbours stay unnamed, so that no timestamp that a store derives from another has a name by chance.
    pub async fn ts(&mut self, name: &str) -> u64 {
        let [_, ts, _] =
            [self.client.now().await, self.client.now().await, self.client.now().await];
        self.names.insert(ts, name.into());
        ts
    }

    /// A timestamp at which a lock with a TTL of 1 ms has expired.
    pub async fn later(&mut self, name: &str, start_ts: u64) -> u64 {
        until("time to pass", || async {
            ms_of_ts(self.client.now().await) > ms_of_ts(start_ts) + 1
        })
        .await;
        self.ts(name).await
    }

    pub async fn call<Q: Rpc<Response: Debug> + Clone>(&mut self, case: &str, request: Q) {
        let call = |store, context: Option<Context>, _: &Region| {
            let context = context.map(|context| Context { txn_source: self.source, ..context });
            let reply = request.clone().send(store, context);
            async move {
                let (error, response) = reply.await?;
                Ok(match error {
                    Some(errorpb::Error { key_not_in_region: Some(_), .. }) => {
                        (None, String::new(), "key_not_in_region".into())
                    }
                    Some(errorpb::Error { raft_entry_too_large: Some(_), .. }) => {
                        (None, String::new(), "raft_entry_too_large".into())
                    }
                    retryable => (retryable, String::new(), format!("{response:#?}")),
                })
            }
        };
        let (answer, _) =
            self.client.routes.call_at(self.client.region_key(MARKER.as_bytes()), call).await;
        self.lines.push(format!("{case}: {}", self.tidy(&answer)).trim_end().into());

        let marker = self.client.put(MARKER, "").await.commit_ts;
        let mut rows = rows_until(&mut self.feed, |row| row.commit_ts == marker).await;
        rows.sort_by(|a, b| a.key.cmp(&b.key));
        self.note(&rows);
    }

    pub async fn scan_feed(&mut self, case: &str, filter_loop: bool) {
        let mut feed = subscribe(&self.client, filter_loop).await;
        let rows = rows_until(&mut feed, |row| row.r#type() == RowType::Initialized).await;
        self.lines.push(format!("{case}:"));
        self.note(&rows);
    }

    fn note(&mut self, rows: &[Row]) {
        for row in rows.iter().filter(|row| !row.key.ends_with(MARKER.as_bytes())) {
            self.lines.push(format!("    {}", self.tidy(&format!("{row:#?}"))));
        }
    }

    /// One line from a message's `{:#?}`, without the fields that are unset.
    fn tidy(&self, pretty: &str) -> String {
        let mut words = Vec::new();
        for line in pretty.lines().map(|line| line.trim().trim_end_matches(',')) {
            let (field, value) = line.split_once(": ").unwrap_or(("", line));
            let value = match value {
                "0" | "None" | "false" | "[]" | "\"\"" | "b\"\"" | "Unknown"
                    if !field.is_empty() =>
                {
                    continue;
                }
                ")" => continue,
                "Some(" => String::new(),
                _ if value.ends_with('{') => "{".into(),
                _ if value.starts_with('"') => {
                    CAUSES.into_iter().find(|cause| value.contains(cause)).unwrap_or(value).into()
                }
                _ if value.len() > 200 => format!("{}..", &value[2..5]),
                _ => match value.parse::<u64>() {
                    Ok(u64::MAX) => "max".into(),
                    Ok(ts) if ts > 1 << 50 => {
                        self.names.get(&ts).map_or("ts", String::as_str).into()
                    }
                    _ => value.strip_prefix('b').unwrap_or(value).replace(r"x\0\0\0", ""),
                },
            };
            words.push(if field.is_empty() {
                value
            } else {
                format!("{}={value}", field.trim_start_matches("r#"))
            });
        }
        let line = words.join(" ").replace("= {", "={");
        line.strip_prefix('{')
            .and_then(|line| line.strip_suffix('}'))
            .unwrap_or(&line)
            .trim()
            .into()
    }
}

async fn subscribe(client: &TxnClient, filter_loop: bool) -> Streaming<ChangeDataEvent> {
    let pd = &client.routes.pd;
    let (region, leader) = pd.region(&client.region_key(MARKER.as_bytes())).await;
    let store = pd.stores().await.into_iter().find(|store| store.id == leader.store_id).unwrap();
    let request = ChangeDataRequest {
        // A client this old need not know the cluster's id.
        header: Some(Header { cluster_id: 0, ticdc_version: "5.0.0".into() }),
        region_id: region.id,
        region_epoch: region.region_epoch,
        start_key: region.start_key,
        end_key: region.end_key,
        request_id: 1,
        filter_loop,
        ..Default::default()
    };
    let requests = stream::iter([request]).chain(stream::pending());
    ChangeDataClient::new(pd.channel(&store.address))
        .event_feed(requests)
        .await
        .unwrap()
        .into_inner()
}

async fn rows_until(
    feed: &mut Streaming<ChangeDataEvent>,
    is_last: impl Fn(&Row) -> bool,
) -> Vec<Row> {
    let read = async {
        let mut rows: Vec<Row> = Vec::new();
        while !rows.iter().any(&is_last) {
            for event in feed.message().await.unwrap().unwrap().events {
                match event.event {
                    Some(event::Event::Entries(entries)) => rows.extend(entries.entries),
                    other => panic!("expected rows, got {other:?}"),
                }
            }
        }
        rows
    };
    tokio::time::timeout(DEADLINE, read).await.expect("the last row never came")
}
