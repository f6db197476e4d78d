//! Raw reads.

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use spanfeed_proto::errorpb;
use spanfeed_proto::kvrpcpb::{KeyError, KeyRange, KvPair, RawChecksumResponse, RawScanRequest};
use tonic::Status;

use super::failure::Failure;
use crate::keys::before;
use crate::state::call::Call;
use crate::state::data::{Data, RawVersion};
use crate::state::regions::Region;
use crate::world::World;
use crate::{ApiVersion, Refusal};

/// A checksum that has passed its checks, to be computed without the lock.
pub struct Checksum {
    parts: Vec<(Data, Bytes, Bytes)>,
    now_secs: u64,
}

/// How a failure appears in a response that has no error field.
pub fn failed_pair(abort: String) -> KvPair {
    KvPair { error: Some(Box::new(KeyError { abort, ..Default::default() })), ..Default::default() }
}

impl World {
    pub(super) fn get(&mut self, call: &Call, key: &Bytes) -> Result<Option<Bytes>, Failure> {
        let now = self.pd.clock.unix_secs();
        Ok(self.newest(call, key)?.filter(|entry| entry.is_live(now)).map(RawVersion::shared_value))
    }

    /// On API V2 a tombstone reads as a key without a TTL.
    pub(super) fn get_ttl(&mut self, call: &Call, key: &Bytes) -> Result<Option<u64>, Failure> {
        let now = self.pd.clock.unix_secs();
        let api = self.config.api_version;
        if api == ApiVersion::V1 {
            self.check_keys(call, [key].into_iter())?;
            self.check_region(call)?;
            self.seen.violation(format!(
                "store {} got RawGetKeyTTL, which crashes an API V1 store without TTL",
                call.store
            ));
            return Err(Failure::Call(Status::unavailable("a real store would have crashed")));
        }
        let entry = self
            .newest(call, key)?
            .filter(|entry| !entry.is_expired(now) && (api == ApiVersion::V2 || !entry.deleted));
        Ok(entry.map(|entry| entry.expires_at.saturating_sub(now)))
    }

    pub(super) fn batch_get(
        &mut self,
        call: &Call,
        keys: &[Bytes],
    ) -> Result<Vec<KvPair>, Failure> {
        self.check_keys(call, keys.iter())?;
        self.inject_read_failure()?;
        let region = self.check_region(call)?;
        let now = self.pd.clock.unix_secs();
        let read = |key: &Bytes| match self.read(region, key) {
            Ok(entry) => entry.filter(|entry| entry.is_live(now)).map(|entry| pair(entry, false)),
            Err(error) => Some(failed_pair(format!("Error(Kv({}))", error.message))),
        };
        Ok(keys.iter().filter_map(read).collect())
    }

    /// A reverse scan runs down from `start_key`, which it leaves out, to `end_key`.
    pub(super) fn scan(
        &mut self,
        call: &Call,
        request: &RawScanRequest,
    ) -> Result<Vec<KvPair>, Failure> {
        let RawScanRequest { start_key, end_key, reverse, .. } = request;
        let (low, high) = if *reverse { (end_key, start_key) } else { (start_key, end_key) };
        self.check_range(call, low, high)?;
        self.inject_read_failure()?;
        let region = self.check_region(call)?;
        let now = self.pd.clock.unix_secs();
        if self.config.api_version == ApiVersion::V1 && self.config.transactional {
            return self.scan_among_transactions(call, region, low, high, request);
        }
        self.check_bound_in(region, start_key)?;
        let (low, high) = clip(region, low, high);
        let live = self.data.range(low, high).filter(|entry| entry.is_live(now));
        let ordered: Box<dyn Iterator<Item = &RawVersion>> =
            if *reverse { Box::new(live.rev()) } else { Box::new(live) };
        Ok(ordered
            .take(request.limit as usize)
            .map(|entry| pair(entry, request.key_only))
            .collect())
    }

    pub(super) fn checksum(
        &mut self,
        call: &Call,
        ranges: &[KeyRange],
    ) -> Result<Checksum, Failure> {
        self.check_keys(call, [].iter())?;
        ranges
            .iter()
            .try_for_each(|range| self.check_range(call, &range.start_key, &range.end_key))?;
        self.inject_read_failure()?;
        let region = self.check_region(call)?;
        let part = |range: &KeyRange| {
            self.check_bound_in(region, &range.start_key)?;
            let (start, end) = clip(region, &range.start_key, &range.end_key);
            Ok((self.data.snapshot(start, end), start.clone(), end.clone()))
        };
        Ok(Checksum {
            parts: ranges.iter().map(part).collect::<Result<_, Failure>>()?,
            now_secs: self.pd.clock.unix_secs(),
        })
    }

    /// On API V1 the long values of transactions lie among the raw keys, under their encoded key and inverted start ts.
    /// Raw keys are then compared with the region's encoded bounds as they are.
    fn scan_among_transactions(
        &self,
        call: &Call,
        region: &Region,
        low: &[u8],
        high: &[u8],
        request: &RawScanRequest,
    ) -> Result<Vec<KvPair>, Failure> {
        let first = &region.meta.start_key;
        let last = &region.meta.end_key;
        let from = &request.start_key;
        if from < first || !(from == last || before(from, last)) {
            return Err(Refusal::KeyNotInRegion.of(call));
        }
        let raw = self.data.range(first, last).filter(|entry| !entry.deleted);
        let raw = raw.map(|entry| (entry.shared_key(), entry.shared_value()));
        let stored = raw.chain(self.mvcc.long_values(&region.start, &region.end));
        let mut found: Vec<_> =
            stored.filter(|(key, _)| **key >= *low && before(key, high)).collect();
        found.sort_by(|(a, _), (b, _)| if request.reverse { b.cmp(a) } else { a.cmp(b) });
        let pair = |(key, value)| KvPair {
            error: None,
            key,
            value: if request.key_only { Bytes::new() } else { value },
        };
        Ok(found.into_iter().take(request.limit as usize).map(pair).collect())
    }

    fn newest(&mut self, call: &Call, key: &Bytes) -> Result<Option<&RawVersion>, Failure> {
        self.check_keys(call, [key].into_iter())?;
        self.inject_read_failure()?;
        self.read(self.check_region(call)?, key).map_err(|error| match self.config.api_version {
            ApiVersion::V2 => Failure::Region(error),
            ApiVersion::V1 | ApiVersion::V1Ttl => {
                Failure::request(format!("unknown error {:?}", error.message))
            }
        })
    }

    /// API V2 seeks to the key, which is allowed at the region's end: the key there reads as absent, with no error.
    fn read(
        &self,
        region: &Region,
        key: &Bytes,
    ) -> Result<Option<&RawVersion>, Box<errorpb::Error>> {
        if self.config.api_version == ApiVersion::V2 && *key == region.end {
            return Ok(None);
        }
        self.check_key_in(region, key, None).map(|()| self.data.get(key))
    }

    pub(super) fn inject_read_failure(&mut self) -> Result<(), Failure> {
        let Some(left) = self.failing_reads.checked_sub(1) else { return Ok(()) };
        self.failing_reads = left;
        Err(Failure::request("simulated read failure"))
    }
}

impl Checksum {
    pub fn compute(self) -> RawChecksumResponse {
        let mut response = RawChecksumResponse::default();
        let mut digest = Digest::new(CrcAlgorithm::Crc64Xz);
        let entries = self.parts.iter().flat_map(|(data, start, end)| data.range(start, end));
        for entry in entries.filter(|entry| entry.is_live(self.now_secs)) {
            digest.update(entry.key_and_value());
            response.checksum ^= digest.finalize_reset();
            response.total_kvs += 1;
            response.total_bytes += entry.key_and_value().len() as u64;
        }
        response
    }
}

pub(super) fn clip<'a>(
    region: &'a Region,
    start: &'a Bytes,
    end: &'a Bytes,
) -> (&'a Bytes, &'a Bytes) {
    (
        start.max(&region.start),
        if !end.is_empty() && before(end, &region.end) { end } else { &region.end },
    )
}

fn pair(entry: &RawVersion, key_only: bool) -> KvPair {
    KvPair {
        error: None,
        key: entry.shared_key(),
        value: if key_only { Bytes::new() } else { entry.shared_value() },
    }
}
