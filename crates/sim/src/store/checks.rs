//! What a store checks before it reads or writes, with its own wording.

use bytes::Bytes;
use spanfeed_proto::errorpb;
use spanfeed_proto::kvrpcpb;
use tonic::Status;

use super::failure::Failure;
use crate::state::call::Call;
use crate::state::regions::Region;
use crate::txn::{Answer, key_error};
use crate::world::World;
use crate::{ApiVersion, keys};

const KEY_MAX: usize = 8 * 1024;
const TIDB_MODES: &[u8] = b"mt";

/// The bytes that a request's keys may start with, if the store cares.
type Modes = Option<&'static [u8]>;

impl World {
    pub(super) fn check_keys<'a>(
        &mut self,
        call: &Call,
        keys: impl Iterator<Item = &'a Bytes>,
    ) -> Result<(), Failure> {
        check_modes(call, self.raw_modes(call)?, keys)
    }

    pub(super) fn check_txn_keys<'a>(
        &mut self,
        call: &Call,
        keys: impl Iterator<Item = &'a Bytes>,
    ) -> Result<(), Failure> {
        check_modes(call, self.txn_modes(call)?, keys)
    }

    pub(super) fn check_range(
        &mut self,
        call: &Call,
        start: &[u8],
        end: &[u8],
    ) -> Result<(), Failure> {
        let modes = self.raw_modes(call)?;
        if start.first() == Some(&keys::RAW) && end == [keys::RAW + 1] {
            return Ok(());
        }
        check_range_mode(call, modes, start, end)
    }

    pub(super) fn check_txn_range(
        &mut self,
        call: &Call,
        start: &[u8],
        end: &[u8],
    ) -> Result<(), Failure> {
        check_range_mode(call, self.txn_modes(call)?, start, end)
    }

    /// Unlike a raw key, a transactional one outside its region is no region error.
    pub(super) fn check_txn_key_in(&self, region: &Region, key: &Bytes) -> Answer<()> {
        self.check_key_in(region, key, None).map_err(|_| {
            let cause =
                format!("Key {} is out of [region {}]", hex::encode_upper(key), region.id());
            key_error(|error| error.abort = format!("Error({cause})"))
        })
    }

    pub(super) fn check_entry_size(&self, region_id: u64, size: usize) -> Result<(), Failure> {
        if size <= self.config.raft_entry_bytes {
            return Ok(());
        }
        let detail = errorpb::RaftEntryTooLarge { region_id, entry_size: size as u64 };
        let message = format!("raft entry is too large, region {region_id}, entry size {size}");
        Err(Failure::region(message, |error| error.raft_entry_too_large = Some(detail)))
    }

    pub(super) fn check_region(
        &self,
        Call { store, context, .. }: &Call,
    ) -> Result<&Region, Failure> {
        let peer = context.peer.unwrap_or_default();
        if peer.store_id != *store {
            let detail =
                errorpb::StoreNotMatch { request_store_id: peer.store_id, actual_store_id: *store };
            let message = format!("to store id {}, mine {store}", peer.store_id);
            return Err(Failure::region(message, |error| error.store_not_match = Some(detail)));
        }
        if let Some(ours) =
            self.regions.get(context.region_id).and_then(|region| region.peer_on(*store))
            && ours.id != peer.id
        {
            let message = format!("mismatch peer id {} != {}", peer.id, ours.id);
            return Err(Failure::region(message, |error| {
                error.mismatch_peer_id = Some(errorpb::Present {})
            }));
        }
        self.regions
            .check(*store, context.region_id, context.region_epoch.unwrap_or_default())
            .map_err(Failure::Region)
    }

    /// The bound of a range may also be the region's end.
    pub(super) fn check_bound_in(
        &self,
        region: &Region,
        key: &Bytes,
    ) -> Result<(), Box<errorpb::Error>> {
        if *key == region.end { Ok(()) } else { self.check_key_in(region, key, None) }
    }

    /// The error names the key as it is stored: on API V2 encoded and, for a write, followed by the inverted `ts`.
    pub(super) fn check_key_in(
        &self,
        region: &Region,
        key: &Bytes,
        ts: Option<u64>,
    ) -> Result<(), Box<errorpb::Error>> {
        if region.holds(key) {
            return Ok(());
        }
        let suffix = match ts {
            Some(ts) if self.config.api_version == ApiVersion::V2 => Some((!ts).to_be_bytes()),
            _ => None,
        };
        let key: Bytes = self
            .config
            .bounds()
            .bound(key)
            .into_iter()
            .chain(suffix.into_iter().flatten())
            .collect();
        let region_id = region.id();
        let start_key = region.meta.start_key.clone();
        let end_key = region.meta.end_key.clone();
        let [shown, start, end] = [&key, &start_key, &end_key].map(hex::encode_upper);
        let message = format!(
            "key {shown} is not in region key range [{start}, {end}) for region {region_id}"
        );
        let detail = errorpb::KeyNotInRegion { key, region_id, start_key, end_key };
        Err(Box::new(errorpb::Error {
            message,
            key_not_in_region: Some(detail),
            ..Default::default()
        }))
    }

    /// Returns the request's API version.
    pub(super) fn check_cluster(
        &mut self,
        Call { store, context, .. }: &Call,
    ) -> Result<kvrpcpb::ApiVersion, Failure> {
        if self.config.version.checks_context_cluster_id()
            && ![0, self.cluster_id].contains(&context.cluster_id)
        {
            let message = "the cluster id of the request does not match the TiKV cluster";
            return Err(Failure::Call(Status::invalid_argument(message)));
        }
        kvrpcpb::ApiVersion::try_from(context.api_version).map_err(|_| {
            self.seen.violation(format!(
                "store {store} got a request for API version {}, which does not exist",
                context.api_version
            ));
            Failure::request("unknown API version")
        })
    }

    fn raw_modes(&mut self, call: &Call) -> Result<Modes, Failure> {
        let request = self.check_cluster(call)?;
        let cf = call.cf.as_str();
        match (self.config.api_version, request, cf) {
            (ApiVersion::V2, kvrpcpb::ApiVersion::V2, "") => Ok(Some(&[keys::RAW])),
            (ApiVersion::V2, kvrpcpb::ApiVersion::V2, _) => {
                Err(Failure::request(format!("cf is deprecated in API V2, cf name: {cf}")))
            }
            (ApiVersion::V1 | ApiVersion::V1Ttl, kvrpcpb::ApiVersion::V1, "" | "default") => {
                Ok(None)
            }
            (ApiVersion::V1 | ApiVersion::V1Ttl, kvrpcpb::ApiVersion::V1, _) => {
                Err(Failure::request(format!("invalid cf name: {cf}")))
            }
            _ => Err(self.api_mismatch(call, request)),
        }
    }

    fn txn_modes(&mut self, call: &Call) -> Result<Modes, Failure> {
        match (self.config.api_version, self.check_cluster(call)?) {
            (ApiVersion::V1, kvrpcpb::ApiVersion::V1) => Ok(None),
            (ApiVersion::V2, kvrpcpb::ApiVersion::V1) => Ok(Some(TIDB_MODES)),
            (ApiVersion::V2, kvrpcpb::ApiVersion::V2) => Ok(Some(&[keys::TRANSACTIONAL])),
            (_, request) => Err(self.api_mismatch(call, request)),
        }
    }

    fn api_mismatch(
        &self,
        Call { command: cmd, .. }: &Call,
        request: kvrpcpb::ApiVersion,
    ) -> Failure {
        let storage = match self.config.api_version {
            ApiVersion::V1 => kvrpcpb::ApiVersion::V1,
            ApiVersion::V1Ttl => kvrpcpb::ApiVersion::V1ttl,
            ApiVersion::V2 => kvrpcpb::ApiVersion::V2,
        };
        Failure::detailed(
            format!(
                "Api version in request does not match with TiKV storage, cmd: {cmd}, storage: {storage:?}, request: {request:?}"
            ),
            format!(
                "ApiVersionNotMatched {{ cmd: {cmd}, storage_api_version: {storage:?}, req_api_version: {request:?} }}"
            ),
        )
    }
}

fn check_modes<'a>(
    Call { command: cmd, .. }: &Call,
    modes: Modes,
    mut keys: impl Iterator<Item = &'a Bytes>,
) -> Result<(), Failure> {
    match keys.find(|key| !fits(modes, key)).map(hex::encode_upper) {
        Some(key) => Err(Failure::detailed(
            format!(
                "Key mode mismatched with the request mode, cmd: {cmd}, storage: V2, key: {key}"
            ),
            format!("InvalidKeyMode {{ cmd: {cmd}, storage_api_version: V2, key: {key:?} }}"),
        )),
        None => Ok(()),
    }
}

fn check_range_mode(
    Call { command: cmd, .. }: &Call,
    modes: Modes,
    start: &[u8],
    end: &[u8],
) -> Result<(), Failure> {
    if modes.is_none() || (fits(modes, start) && start.first() == end.first()) {
        return Ok(());
    }
    let range = (Some(hex::encode_upper(start)), (!end.is_empty()).then(|| hex::encode_upper(end)));
    Err(Failure::detailed(
        format!(
            "Key mode mismatched with the request mode, cmd: {cmd}, storage: V2, range: {range:?}"
        ),
        format!("InvalidKeyRangeMode {{ cmd: {cmd}, storage_api_version: V2, range: {range:?} }}"),
    ))
}

fn fits(modes: Modes, key: &[u8]) -> bool {
    modes.is_none_or(|modes| key.first().is_some_and(|mode| modes.contains(mode)))
}

pub fn check_key_size(size: usize) -> Result<(), Failure> {
    match size {
        ..=KEY_MAX => Ok(()),
        size => Err(Failure::detailed(
            format!("max key size exceeded, size: {size}, limit: {KEY_MAX}"),
            format!("KeyTooLarge {{ size: {size}, limit: {KEY_MAX} }}"),
        )),
    }
}
