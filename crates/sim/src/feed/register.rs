//! The requests of a feed stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use spanfeed_proto::cdcpb::change_data_request::Request;
use spanfeed_proto::cdcpb::{self, ChangeDataRequest, KvApi};
use spanfeed_proto::errorpb;

use super::endings::region_not_found;
use super::scan;
use crate::state::subscription::{ResolvedTsFormat, Subscription};
use crate::world::{Shared, World};
use crate::{ApiVersion, Registration, Version, keys};

/// A store that has no limit of its own holds this many scans only at a cost in memory that nobody should impose.
const SCANS_HARMFUL: usize = 10_000;

impl World {
    pub(super) fn handle_request(&mut self, shared: &Shared, id: u64, request: ChangeDataRequest) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.silent) else {
            return;
        };
        let said =
            Version::of_client(request.header.as_ref().map_or("", |header| &header.ticdc_version));
        let client = *stream.client.get_or_insert(said);
        let store = stream.store;
        let outbox = stream.outbox.clone();
        let modern = self.config.version.multiplexes();
        match request.request {
            Some(Request::NotifyTxnStatus(_)) => {
                return self.seen.violation(format!(
                    "store {store} got notify_txn_status, which crashes a store"
                ));
            }
            Some(Request::Deregister(_)) if modern => return self.deregister(id, &request),
            // An older store does not know the field, and sees a registration.
            Some(Request::Register(_) | Request::Deregister(_)) | None => {}
        }
        self.seen.registration(Registration {
            store,
            stream: id,
            region: request.region_id,
            request_id: request.request_id,
            start_key: keys::decode(&request.start_key).unwrap_or_default(),
            end_key: keys::decode(&request.end_key).unwrap_or_default(),
            checkpoint_ts: request.checkpoint_ts,
        });
        let key = (if modern { request.request_id } else { 0 }, request.region_id);
        let refusal =
            if !modern && said != client { Some(incompatible(client.to_string())) } else { None };
        match refusal.or_else(|| self.refusal(id, key, client, &request)) {
            Some(error) => outbox.send_error(request.region_id, request.request_id, error),
            None => drop(tokio::spawn(scan::run(
                shared.clone(),
                self.subscribe(id, key, client, &request),
            ))),
        }
    }

    /// The checks made on arrival, in the store's order. Leadership is checked later, once the scan has a slot.
    fn refusal(
        &self,
        id: u64,
        key: (u64, u64),
        client: Version,
        request: &ChangeDataRequest,
    ) -> Option<cdcpb::Error> {
        let stream = &self.streams[&id];
        let region_id = request.region_id;
        let mut error = cdcpb::Error::default();
        let cluster_id = request.header.as_ref().map_or(0, |header| header.cluster_id);
        let region =
            self.regions.get(region_id).filter(|region| region.peer_on(stream.store).is_some());
        let scans = stream.outbox.meters.unfinished_scans.load(SeqCst);
        if client.sends_cluster_id() && cluster_id != self.cluster_id {
            error.cluster_id_mismatch =
                Some(cdcpb::ClusterIdMismatch { current: self.cluster_id, request: cluster_id });
        } else if !matches!(
            (request.kv_api(), self.config.api_version),
            (KvApi::Tidb, _) | (KvApi::RawKv, ApiVersion::V2)
        ) {
            error = incompatible("6.2.0".into());
        } else if self.config.version.limits_scans() && scans >= self.config.scans_max {
            error.server_is_busy = Some(errorpb::ServerIsBusy {
                reason: "too many pending incremental scans".into(),
                ..Default::default()
            });
        } else if let Some(region) = region {
            let is_served = region
                .subscriptions
                .iter()
                .any(|other| other.store == stream.store && other.is_live());
            if stream.subscriptions.contains_key(&key) {
                error.duplicate_request = Some(cdcpb::DuplicateRequest { region_id });
            } else if is_served
                && region.version() != request.region_epoch.unwrap_or_default().version
            {
                error.epoch_not_match =
                    Some(errorpb::EpochNotMatch { current_regions: vec![region.meta.clone()] });
            } else {
                return None;
            }
        } else {
            error = region_not_found(region_id);
        }
        Some(error)
    }

    fn subscribe(
        &mut self,
        id: u64,
        key: (u64, u64),
        client: Version,
        request: &ChangeDataRequest,
    ) -> Arc<Subscription> {
        let stream = self.streams.get_mut(&id).expect("it was checked");
        let version = self.config.version;
        let region = self.regions.get_mut(request.region_id).expect("it was checked");
        // One bound that does not decode, as an empty one does not, drops the whole filter.
        let range = keys::decode(&request.start_key)
            .zip(keys::decode(&request.end_key))
            .map(|(start, end)| start..end);
        let covers_region = range.as_ref().is_none_or(|range| {
            range.start <= region.start && !region.end.is_empty() && region.end <= range.end
        });
        let marks = match (client.takes_batched_resolved(), stream.multiplexed) {
            (true, multiplexed) => {
                ResolvedTsFormat::Batched(if multiplexed { request.request_id } else { 0 })
            }
            (false, true) if version.reports_congestion() => ResolvedTsFormat::Never,
            (false, _) => ResolvedTsFormat::Legacy,
        };
        let subscription = Arc::new(Subscription {
            store: stream.store,
            stream: id,
            key,
            region: request.region_id,
            request_id: request.request_id,
            epoch: request.region_epoch.unwrap_or_default(),
            checkpoint_ts: request.checkpoint_ts,
            raw: request.kv_api() == KvApi::RawKv,
            filter_loop: request.filter_loop,
            gets_generations: version.sends_generations(),
            covers_region,
            range: if version.filters_live_rows() { range } else { None },
            marks,
            outlived_by_rows: version.sends_scan_rows_after_error(),
            outbox: stream.outbox.clone(),
            progress: Arc::default(),
        });
        stream.subscriptions.insert(key, subscription.clone());
        region.subscriptions.push(subscription.clone());

        let store = stream.store;
        let scans = stream.outbox.meters.unfinished_scans.fetch_add(1, SeqCst) + 1;
        self.seen.stats.unfinished_scans_peak = self.seen.stats.unfinished_scans_peak.max(scans);
        if scans == SCANS_HARMFUL {
            self.seen.violation(format!("store {store} was given {scans} scans at once"));
        }
        let takes_raw_writes = match self.config.api_version {
            ApiVersion::V1 => self.data.range(&region.start, &region.end).next().is_some(),
            api => api == ApiVersion::V1Ttl,
        };
        if takes_raw_writes {
            self.seen.violation(format!(
                "region {} holds API V1 raw keys, so subscribing to it can crash store {store}",
                region.id()
            ));
        }
        subscription
    }

    /// Region 0 stands for every region under the request id.
    fn deregister(
        &mut self,
        id: u64,
        &ChangeDataRequest { request_id, region_id, .. }: &ChangeDataRequest,
    ) {
        self.seen.stats.deregistrations += 1;
        let last = if region_id == 0 { u64::MAX } else { region_id };
        let held =
            self.streams[&id].subscriptions.range((request_id, region_id)..=(request_id, last));
        for key @ (_, region) in held.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.end_subscriptions(
                region,
                |held| held.stream == id && held.key == key,
                &region_not_found(region),
            );
        }
    }
}

fn incompatible(required_version: String) -> cdcpb::Error {
    cdcpb::Error {
        compatibility: Some(cdcpb::Compatibility { required_version }),
        ..Default::default()
    }
}
