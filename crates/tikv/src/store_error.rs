//! Why a store did not do as asked, sorted by the next step.

use std::error::Error as _;

use spanfeed_core::{Error, causes};
use spanfeed_proto::errorpb;
use tonic::{Code, Status};

use crate::Leader;

#[derive(Clone, Debug, PartialEq)]
pub enum StoreError {
    /// Ask this peer.
    NotLeader(Leader),
    /// Look the region up again. The text says why.
    StaleRegion(String),
    /// Ask the same peer again soon.
    NotReady(String),
    /// Ask the same peer again, after a long pause.
    ServerIsBusy(String),
    /// Send less at once.
    TooLarge,
    /// A write may have been applied, or may be yet. Look the region up again.
    Undetermined(String),
    Permanent(Error),
}

impl StoreError {
    pub(crate) fn from_region_error(error: errorpb::Error) -> Self {
        let e = &error;
        if let Some(leader) = Leader::from_peer(e.not_leader.and_then(|error| error.leader)) {
            Self::NotLeader(leader)
        } else if e.raft_entry_too_large.is_some() {
            Self::TooLarge
        } else if e.server_is_busy.is_some() || e.disk_full.is_some() {
            let what = if e.disk_full.is_some() { "its disk is full" } else { "it is busy" };
            Self::ServerIsBusy(format!("{what}: {}", error.message))
        } else if e.max_timestamp_not_synced.is_some()
            || e.read_index_not_ready.is_some()
            || e.proposal_in_merging_mode.is_some()
            || e.stale_command.is_some()
            || e.region_not_initialized.is_some()
        {
            Self::NotReady(error.message)
        } else if e.not_leader.is_some()
            || e.epoch_not_match.is_some()
            || e.region_not_found.is_some()
            || e.key_not_in_region.is_some()
            || e.store_not_match.is_some()
            || e.mismatch_peer_id.is_some()
            || e.is_witness.is_some()
            || e.recovery_in_progress.is_some()
            || e.flashback_in_progress.is_some()
        {
            Self::StaleRegion(error.message)
        } else {
            Self::Undetermined(error.message)
        }
    }

    /// For a response's `error` string. Only a failure to get a timestamp is retryable.
    pub(crate) fn from_message(message: String) -> Self {
        let lower = message.to_ascii_lowercase();
        if ["timestamp", "tso ", "tso(", "causal"].iter().any(|word| lower.contains(word)) {
            Self::NotReady(message)
        } else {
            Self::Permanent(Error::invalid(message))
        }
    }

    pub(crate) fn from_status(status: &Status) -> Self {
        let mut sources = std::iter::successors(status.source(), |&source| source.source());
        if sources.any(|source| source.is::<tonic::ConnectError>()) {
            // Nothing was sent.
            Self::StaleRegion(describe(status))
        } else if matches!(status.code(), Code::Unimplemented | Code::InvalidArgument) {
            Self::Permanent(Error::invalid(describe(status)))
        } else {
            Self::Undetermined(describe(status))
        }
    }
}

impl std::fmt::Display for StoreError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotLeader(leader) => write!(f, "the leader moved to store {}", leader.store_id),
            Self::TooLarge => f.write_str("the request exceeds raft-entry-max-size"),
            Self::Permanent(error) => error.fmt(f),
            Self::StaleRegion(why)
            | Self::NotReady(why)
            | Self::ServerIsBusy(why)
            | Self::Undetermined(why) => f.write_str(why),
        }
    }
}

/// A status in a few words: the innermost cause if the failure was ours, else what the server said.
pub fn describe(status: &Status) -> String {
    match std::iter::successors(status.source(), |&source| source.source()).last() {
        Some(cause) => causes(cause),
        None if status.message().is_empty() => format!("it ended with status {:?}", status.code()),
        None => status.message().to_owned(),
    }
}
