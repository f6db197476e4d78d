//! Reads of the latest values. Transactional keys are passed on to `txn`.

use std::collections::BTreeMap;

use bytes::Bytes;
use spanfeed_core::{Mode, Result, Span};
use spanfeed_proto::kvrpcpb::{self, KvPair};

use crate::Client;
use crate::keys::{prefixed, prefixed_bounds};
use crate::route::{POINT_TIMEOUT, RANGE_TIMEOUT};

pub(crate) const GET_KEYS_MAX: usize = 256;
pub(crate) const PAGE_BYTES_MAX: usize = 64 << 20;

/// The start of a span's live pairs, in key order.
#[derive(Debug)]
pub struct Page {
    pub pairs: Vec<(Bytes, Bytes)>,
    /// What is left to read.
    pub rest: Option<Span>,
}

/// A digest of live pairs. It covers the keyspace prefix, and not TTLs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum {
    pub crc: u64,
    pub keys: u64,
    pub bytes: u64,
}

impl Page {
    /// What `region` gave when asked for `limit` pairs of `span`.
    pub(crate) fn new(pairs: Vec<(Bytes, Bytes)>, limit: u32, span: &Span, region: &Span) -> Self {
        let rest = match pairs.last() {
            Some((last, _)) if pairs.len() >= limit as usize => {
                span.intersect(&Span { start: [last, &[0][..]].concat().into(), end: None })
            }
            _ => span.after(region),
        };
        Self { pairs, rest }
    }
}

impl Client {
    /// Up to `limit` pairs from the start of `span`. A page may be empty and yet not the last.
    pub async fn scan(&self, span: &Span, mut limit: u32, key_only: bool) -> Result<Page> {
        if self.keyspace().mode() == Mode::Txn {
            return self.scan_snapshot(span, limit, key_only).await;
        }
        loop {
            let (region, pairs) = self
                .call_region(&span.start, RANGE_TIMEOUT, |mut store, context, region| {
                    let (start_key, end_key) = self.bounds_within(span, region);
                    let context = Some(context);
                    let request = kvrpcpb::RawScanRequest {
                        context,
                        start_key,
                        end_key,
                        limit,
                        key_only,
                        ..Default::default()
                    };
                    // A store cuts a page only by count.
                    if limit > 1 {
                        store = store.max_decoding_message_size(PAGE_BYTES_MAX);
                    }
                    async move {
                        match store.raw_scan(request).await.map(tonic::Response::into_inner) {
                            Ok(r) => Ok((r.region_error, failure_in(&r.kvs), Some(r.kvs))),
                            Err(status)
                                if status.code() == tonic::Code::OutOfRange && limit > 1 =>
                            {
                                Ok((None, String::new(), None))
                            }
                            Err(status) => Err(status),
                        }
                    }
                })
                .await?;
            match pairs {
                Some(pairs) => return Ok(Page::new(self.user_pairs(pairs), limit, span, &region)),
                None => limit = limit.div_ceil(8),
            }
        }
    }

    /// The values of `keys`, which must be sorted. Absent keys are left out.
    pub async fn get(&self, mut keys: &[Bytes]) -> Result<BTreeMap<Bytes, Bytes>> {
        if self.keyspace().mode() == Mode::Txn {
            return self.get_snapshot(keys).await;
        }
        let mut values = BTreeMap::new();
        while let Some(first) = keys.first() {
            let within = |region: &Span| {
                keys.partition_point(|key| region.ends_after(key)).min(GET_KEYS_MAX)
            };
            let (region, pairs) = self
                .call_region(first, POINT_TIMEOUT, |mut store, context, region| {
                    let keys = keys[..within(region)]
                        .iter()
                        .map(|key| prefixed(self.keyspace(), key))
                        .collect();
                    let request = kvrpcpb::RawBatchGetRequest {
                        context: Some(context),
                        keys,
                        ..Default::default()
                    };
                    async move {
                        let response = store.raw_batch_get(request).await?.into_inner();
                        Ok((response.region_error, failure_in(&response.pairs), response.pairs))
                    }
                })
                .await?;
            values.extend(self.user_pairs(pairs));
            keys = &keys[within(&region)..];
        }
        Ok(values)
    }

    /// The seconds that a key has left. `None` if it never expires, or is not there: on API V2
    /// a deleted key reads like one without a TTL.
    pub async fn ttl(&self, key: &[u8]) -> Result<Option<u64>> {
        if !self.has_ttl {
            return Ok(None);
        }
        let (_, ttl) = self
            .call_region(key, POINT_TIMEOUT, |mut store, context, _| {
                let key = prefixed(self.keyspace(), key);
                let request = kvrpcpb::RawGetKeyTtlRequest {
                    context: Some(context),
                    key,
                    ..Default::default()
                };
                async move {
                    let response = store.raw_get_key_ttl(request).await?.into_inner();
                    Ok((response.region_error, response.error, response.ttl))
                }
            })
            .await?;
        Ok((ttl > 0).then_some(ttl))
    }

    pub async fn checksum(&self, span: &Span) -> Result<Checksum> {
        let mut sum = Checksum::default();
        let mut rest = Some(span.clone());
        while let Some(span) = rest {
            let (region, (crc, keys, bytes)) = self
                .call_region(&span.start, RANGE_TIMEOUT, |mut store, context, region| {
                    let (start_key, end_key) = self.bounds_within(&span, region);
                    let request = kvrpcpb::RawChecksumRequest {
                        context: Some(context),
                        ranges: vec![kvrpcpb::KeyRange { start_key, end_key }],
                    };
                    async move {
                        let r = store.raw_checksum(request).await?.into_inner();
                        Ok((r.region_error, r.error, (r.checksum, r.total_kvs, r.total_bytes)))
                    }
                })
                .await?;
            sum = Checksum { crc: sum.crc ^ crc, keys: sum.keys + keys, bytes: sum.bytes + bytes };
            rest = span.after(&region);
        }
        Ok(sum)
    }

    pub(crate) fn bounds_within(&self, span: &Span, region: &Span) -> (Bytes, Bytes) {
        prefixed_bounds(self.keyspace(), &span.intersect(region).unwrap_or_else(|| span.clone()))
    }

    pub(crate) fn user_pairs(&self, pairs: Vec<KvPair>) -> Vec<(Bytes, Bytes)> {
        let keyspace = self.keyspace();
        let ours = pairs.into_iter().filter(|pair| pair.key.starts_with(keyspace.prefix()));
        ours.map(|pair| (pair.key.slice(keyspace.prefix().len()..), pair.value)).collect()
    }
}

/// Scans and batch gets have no field for an error, and send it as a pair.
fn failure_in(pairs: &[KvPair]) -> String {
    let error = pairs.iter().find_map(|pair| pair.error.as_ref());
    error
        .map(|error| format!("the read failed: {}{}", error.abort, error.retryable))
        .unwrap_or_default()
}
