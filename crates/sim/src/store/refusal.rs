//! Region errors on demand.

use spanfeed_proto::errorpb::*;

use super::failure::Failure;
use crate::Refusal;
use crate::state::call::Call;

impl Refusal {
    pub(super) fn of(self, call: &Call) -> Failure {
        let region_id = call.context.region_id;
        let store = call.store;
        let present = Some(Present {});
        Failure::region(format!("simulated refusal: {self:?}"), |error| match self {
            Self::NotLeader => error.not_leader = Some(NotLeader { region_id, leader: None }),
            Self::EpochNotMatch => error.epoch_not_match = Some(EpochNotMatch::default()),
            Self::RegionNotFound => error.region_not_found = Some(RegionNotFound { region_id }),
            Self::KeyNotInRegion => {
                error.key_not_in_region = Some(KeyNotInRegion { region_id, ..Default::default() })
            }
            Self::StoreNotMatch => {
                error.store_not_match =
                    Some(StoreNotMatch { request_store_id: store, actual_store_id: store + 1 });
            }
            Self::MismatchPeerId => error.mismatch_peer_id = present,
            Self::MaxTimestampNotSynced => error.max_timestamp_not_synced = present,
            Self::ReadIndexNotReady => error.read_index_not_ready = present,
            Self::ProposalInMergingMode => error.proposal_in_merging_mode = present,
            Self::StaleCommand => error.stale_command = present,
            Self::RegionNotInitialized => error.region_not_initialized = present,
            Self::ServerIsBusy => error.server_is_busy = Some(busy("scheduler is busy")),
            Self::DiskFull => {
                error.disk_full = Some(DiskFull {
                    store_id: vec![store],
                    reason: "propose failed: tikv disk full".into(),
                })
            }
            Self::RecoveryInProgress => error.recovery_in_progress = present,
            Self::IsWitness => error.is_witness = present,
            Self::FlashbackInProgress => error.flashback_in_progress = present,
            Self::RaftEntryTooLarge => {
                error.raft_entry_too_large = Some(RaftEntryTooLarge { region_id, entry_size: 0 })
            }
            Self::Undetermined => error.undetermined_result = present,
            Self::MessageOnly => {}
        })
    }
}

pub fn busy(reason: &str) -> ServerIsBusy {
    ServerIsBusy { reason: reason.into(), ..Default::default() }
}
