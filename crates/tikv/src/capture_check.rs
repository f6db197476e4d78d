//! Whether a store's change feed can serve a span without losing rows or crashing.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use spanfeed_core::key::Readable;
use spanfeed_core::{Error, ErrorKind, Keyspace, Result, Span};
use spanfeed_proto::kvrpcpb::RawScanRequest;

use crate::Client;
use crate::keys::{encoded_bounds, encoded_length};
use crate::route::POINT_TIMEOUT;

const REGIONS_SAMPLED: i32 = 256;
const KEYS_SAMPLED: u32 = 16;
const SAMPLES_AT_ONCE: usize = 8;
const TS_BYTES: usize = 8;
/// The settings, as PD's releases spell them, with which a keyspace has a GC safepoint of its own.
const OWN_GC_SETTINGS: [(&str, &str); 3] = [
    ("gc_management_type", "keyspace_level"),
    ("gc_management_type", "keyspace_level_gc"),
    ("safe_point_version", "v2"),
];

impl Client {
    pub async fn check_capture(&self, span: &Span) -> Result<()> {
        match self.keyspace() {
            Keyspace::V2(_) => self.refuse_own_gc().await,
            Keyspace::V1 => Err(Error::invalid(
                "the source is not API V2: TiKV has a change feed of raw keys only with \
                 storage.api-version = 2",
            )),
            Keyspace::V1Txn if span.intersect(&Span::with_prefix(b"r")).is_some() => {
                Err(Error::invalid(
                    "the range includes keys that start with \"r\" (0x72), which the change feed of an \
                     API V1 cluster takes for raw keys and loses; keep them out with --key-prefix, \
                     --end-key 72 or --start-key 73",
                ))
            }
            Keyspace::V1Txn => match self.find_raw_key(span).await? {
                None => Ok(()),
                Some(key) => Err(Error::invalid(format!(
                    "a region of the range holds raw data (at \"{}\"), and on API V1 a transactional \
                     feed of a region that takes raw writes can crash its store",
                    Readable(&key)
                ))),
            },
        }
    }

    /// A feed holds and reads only the cluster's safepoint, so it would lose changes unnoticed.
    async fn refuse_own_gc(&self) -> Result<()> {
        let name = &*self.keyspace_name;
        let settings = match self.pd().keyspace(name).await {
            Ok(found) => found.unwrap_or_default().config,
            // A PD that serves no keyspaces has no settings for the default one.
            Err(error) if error.kind() == ErrorKind::Invalid => return Ok(()),
            Err(error) => return Err(error),
        };
        for (key, value) in OWN_GC_SETTINGS {
            if settings.get(key).is_some_and(|set| set == value) {
                return Err(Error::invalid(format!(
                    "the keyspace {name:?} has garbage collection of its own ({key} = {value}), which \
                     a feed cannot hold back; only a keyspace under the cluster's garbage collection \
                     can be a source"
                )));
            }
        }
        Ok(())
    }

    /// Looks at the bounds and the first keys of regions. Finding none proves nothing.
    async fn find_raw_key(&self, span: &Span) -> Result<Option<Bytes>> {
        let (start, end) = encoded_bounds(self.keyspace(), span);
        let listed = self.pd().scan_regions(start, end, REGIONS_SAMPLED).await?;
        let regions: Vec<_> = listed.into_iter().filter_map(|one| one.region).collect();
        let mut bounds = regions.iter().flat_map(|region| [&region.start_key, &region.end_key]);
        if let Some(raw) = bounds.find(|bound| !bound.is_empty() && encoded_length(bound).is_none())
        {
            return Ok(Some(raw.clone()));
        }
        let raw = self.in_keyspace(Keyspace::V1);
        let samples: Vec<_> = regions.iter().map(|region| raw.sample(&region.start_key)).collect();
        let keys: Vec<_> = stream::iter(samples).buffered(SAMPLES_AT_ONCE).try_concat().await?;
        // Raw reads also show transactions' long values, each under an encoded key and a ts.
        Ok(keys
            .into_iter()
            .find(|key| encoded_length(key).is_none_or(|n| n + TS_BYTES != key.len())))
    }

    async fn sample(&self, start: &Bytes) -> Result<Vec<Bytes>> {
        let asked = self.call_region(start, POINT_TIMEOUT, |mut store, context, region| {
            let request = RawScanRequest {
                context: Some(context),
                start_key: start.clone(),
                end_key: region.end.clone().unwrap_or_default(),
                limit: KEYS_SAMPLED,
                key_only: true,
                ..Default::default()
            };
            async move {
                let response = store.raw_scan(request).await?.into_inner();
                Ok((response.region_error, String::new(), response.kvs))
            }
        });
        match asked.await {
            Ok((_, pairs)) => Ok(pairs
                .into_iter()
                .filter(|pair| pair.error.is_none())
                .map(|pair| pair.key)
                .collect()),
            // A store that serves no raw reads takes no raw writes.
            Err(error) if error.kind() == ErrorKind::Invalid => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}
