//! Raw writes: one attempt, at one region. Retrying safely takes knowledge of what else is in
//! flight for the same keys, so it is the caller's job.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use spanfeed_core::Change;
use spanfeed_proto::kvrpcpb::{KvPair, RawBatchDeleteRequest, RawBatchPutRequest};

use crate::{Client, Refusal, Region};

/// One request's worth of puts, or of deletes.
#[derive(Debug)]
pub struct Write(Body);

#[derive(Debug)]
enum Body {
    Put(Vec<KvPair>, Vec<u64>),
    Delete(Vec<Bytes>),
}

#[derive(Clone, Copy, Debug)]
pub struct WriteOptions {
    /// Takes the latched path, which applications' compare-and-swap needs of every writer.
    pub for_cas: bool,
    /// The store must not start the write later than this after receiving it.
    pub execution_limit: Duration,
}

impl Client {
    /// Puts each change's value, with the TTL beside it in seconds (0 for none).
    pub fn puts<'a>(&self, puts: impl Iterator<Item = (&'a Change, u64)> + Clone) -> Write {
        let keys = self.prefix_all(puts.clone().map(|(change, _)| change));
        let pair = |(key, (change, ttl)): (Bytes, (&Change, u64))| {
            (KvPair { error: None, key, value: change.shared_value() }, ttl)
        };
        let (pairs, mut ttls): (Vec<_>, Vec<_>) = keys.zip(puts).map(pair).unzip();
        if ttls.iter().all(|&ttl| ttl == 0) {
            // A single TTL stands for every pair.
            ttls.truncate(1);
        }
        Write(Body::Put(pairs, ttls))
    }

    /// Deletes each change's key.
    pub fn deletes<'a>(&self, changes: impl Iterator<Item = &'a Change> + Clone) -> Write {
        Write(Body::Delete(self.prefix_all(changes).collect()))
    }

    pub async fn write(
        &self,
        region: &Region,
        write: Write,
        options: WriteOptions,
    ) -> Result<(), Refusal> {
        let for_cas = options.for_cas;
        self.call(region, options.execution_limit, |mut store, context| async move {
            let context = Some(context);
            Ok(match write.0 {
                Body::Put(pairs, ttls) => {
                    let request =
                        RawBatchPutRequest { context, pairs, ttls, for_cas, ..Default::default() };
                    let response = store.raw_batch_put(request).await?.into_inner();
                    (response.region_error, response.error, ())
                }
                Body::Delete(keys) => {
                    let request =
                        RawBatchDeleteRequest { context, keys, for_cas, ..Default::default() };
                    let response = store.raw_batch_delete(request).await?.into_inner();
                    (response.region_error, response.error, ())
                }
            })
        })
        .await
    }

    /// The prefixed keys, all in one allocation.
    fn prefix_all<'a>(
        &self,
        changes: impl Iterator<Item = &'a Change> + Clone,
    ) -> impl Iterator<Item = Bytes> {
        let keyspace = self.keyspace();
        let length =
            changes.clone().map(|change| keyspace.prefix().len() + change.key().len()).sum();
        let mut buffer = BytesMut::with_capacity(length);
        changes.map(move |change| {
            buffer.extend_from_slice(keyspace.prefix());
            buffer.extend_from_slice(change.key());
            buffer.split().freeze()
        })
    }
}
