//! Every version that a real store holds of a range, and whether it tells change feeds of it.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use spanfeed_proto::cdcpb::change_data_client::ChangeDataClient;
use spanfeed_proto::cdcpb::{self, ChangeDataRequest, OpType, RowType};
use spanfeed_proto::kvrpcpb::{Context, Op};
use spanfeed_proto::metapb::Region;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use super::TxnClient;
use crate::eventually;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub commit_ts: u64,
    pub start_ts: u64,
    pub key: Vec<u8>,
    /// `None` is a delete.
    pub value: Option<Vec<u8>>,
}

impl TxnClient {
    /// What a change feed of `start..end` gets after `from_ts` and up to `to_ts`, in commit order. API V1 only.
    pub async fn changes(
        &self,
        start: &[u8],
        end: &[u8],
        from_ts: u64,
        to_ts: u64,
    ) -> Vec<Version> {
        // A read settles the locks of transactions that have committed by then.
        self.range(start, end, to_ts).await;
        let limit = self.region_key(end);
        let mut cursor = self.region_key(start);
        let mut versions = Vec::new();
        while cursor < limit {
            let scan = || self.scan_region(&cursor, &limit, from_ts);
            let (found, region_end) = eventually("a region's changes", scan).await;
            versions.extend(found);
            cursor = region_end;
        }
        versions.retain(|it| it.commit_ts <= to_ts && (start..end).contains(&&it.key[..]));
        versions.sort();
        versions
    }

    /// The versions of `key` after `from_ts` and up to `to_ts` whose commit ts is not among `known`. A store
    /// hides from feeds those that TiDB writes to change a column's type.
    pub async fn other_versions(
        &self,
        key: &[u8],
        known: &BTreeSet<u64>,
        from_ts: u64,
        to_ts: u64,
    ) -> Vec<Version> {
        let mut versions = Vec::new();
        for write in eventually("a key's versions", || self.writes(key)).await {
            let MvccWrite { op, start_ts, commit_ts } = write;
            let changes_value = op == Op::Put as i32 || op == Op::Del as i32;
            let is_in_time = from_ts < commit_ts && commit_ts <= to_ts;
            if changes_value && is_in_time && !known.contains(&commit_ts) {
                let value = self.get_at(key, commit_ts).await;
                versions.push(Version { commit_ts, start_ts, key: key.to_vec(), value });
            }
        }
        versions
    }

    /// Subscribes to the region of `start` until its scan is over. Also returns where that scan ended.
    async fn scan_region(
        &self,
        start: &[u8],
        limit: &[u8],
        from_ts: u64,
    ) -> Result<(Vec<Version>, Vec<u8>), String> {
        let (region, _, store) = self.leader(start).await;
        let is_last = region.end_key.is_empty() || region.end_key[..] > *limit;
        let end = if is_last { limit.to_vec() } else { region.end_key.to_vec() };
        let cluster_id = self.routes.pd.cluster_id().await;
        let request = ChangeDataRequest {
            header: Some(cdcpb::Header { cluster_id, ticdc_version: "7.5.0".into() }),
            region_id: region.id,
            region_epoch: region.region_epoch,
            checkpoint_ts: from_ts,
            start_key: start.to_vec().into(),
            end_key: end.clone().into(),
            request_id: 1,
            request: Some(cdcpb::change_data_request::Request::Register(cdcpb::Register {})),
            ..Default::default()
        };
        let mut client = ChangeDataClient::new(store).max_decoding_message_size(usize::MAX);
        let answer = client.event_feed(stream::iter([request]).chain(stream::pending())).await;
        let mut messages = answer.map_err(|status| status.to_string())?.into_inner();
        let mut versions = Vec::new();
        while let Some(message) = messages.message().await.map_err(|status| status.to_string())? {
            for event in message.events {
                let rows = match event.event {
                    Some(cdcpb::event::Event::Entries(rows)) => rows.entries,
                    Some(cdcpb::event::Event::Error(error)) => return Err(format!("{error:?}")),
                    _ => continue,
                };
                for row in rows {
                    match row.r#type() {
                        RowType::Initialized => return Ok((versions, end)),
                        RowType::Committed => versions.push(Version {
                            commit_ts: row.commit_ts,
                            start_ts: row.start_ts,
                            key: row.key.to_vec(),
                            value: (row.op_type() == OpType::Put).then(|| row.value.to_vec()),
                        }),
                        _ => {}
                    }
                }
            }
        }
        Err("the stream ended".into())
    }

    async fn writes(&self, key: &[u8]) -> Result<Vec<MvccWrite>, String> {
        let (_, context, store) = self.leader(&self.region_key(key)).await;
        let request =
            tonic::Request::new(MvccRequest { context: Some(context), key: key.to_vec() });
        let path = "/tikvpb.Tikv/MvccGetByKey".parse().unwrap();
        let mut store = tonic::client::Grpc::new(store);
        store.ready().await.map_err(|error| error.to_string())?;
        let answer = store.unary(request, path, ProstCodec::<_, MvccResponse>::default()).await;
        let info = answer.map_err(|status| status.to_string())?.into_inner().info;
        Ok(info.ok_or("the store refused")?.writes)
    }

    async fn leader(&self, region_key: &[u8]) -> (Region, Context, Channel) {
        let pd = &self.routes.pd;
        let (region, leader) = pd.region(region_key).await;
        let store = pd.stores().await.into_iter().find(|it| it.id == leader.store_id).unwrap();
        let context = Context {
            region_id: region.id,
            region_epoch: region.region_epoch,
            peer: Some(leader),
            ..Default::default()
        };
        (region, context, pd.channel(&store.address))
    }
}

#[derive(prost::Message)]
struct MvccRequest {
    #[prost(message, optional, tag = 1)]
    context: Option<Context>,
    #[prost(bytes, tag = 2)]
    key: Vec<u8>,
}

#[derive(prost::Message)]
struct MvccResponse {
    #[prost(message, optional, tag = 3)]
    info: Option<MvccInfo>,
}

#[derive(prost::Message)]
struct MvccInfo {
    #[prost(message, repeated, tag = 2)]
    writes: Vec<MvccWrite>,
}

#[derive(prost::Message)]
struct MvccWrite {
    #[prost(int32, tag = 1)]
    op: i32,
    #[prost(uint64, tag = 2)]
    start_ts: u64,
    #[prost(uint64, tag = 3)]
    commit_ts: u64,
}
