//! The kinds of fault that a test or chaos can ask for.

use std::time::Duration;

/// What happens to a write that would otherwise succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteFault {
    Refuse(Refusal),
    /// The write applies, and the call fails with `UNAVAILABLE`.
    LoseReply,
    /// The write applies, and the call never ends.
    NeverReply,
    /// The call fails with `DEADLINE_EXCEEDED` at once. The write applies, with a fresh timestamp, right after the next
    /// write that gives one of its keys another value; or else just before its `max_execution_duration_ms` runs out
    /// (20 s if it names none). It is dropped if its region has changed by then. Under chaos, a write with a limit of
    /// 20 s or more only loses its reply. A transactional command applies a second later, or halfway to its limit.
    ApplyLate,
    /// The write is stamped, then waits this long before it applies, holding the resolved timestamp back. Later writes
    /// overtake it, unless it is `for_cas`.
    Overtaken(Duration),
}

/// A region error. The write is not applied, except after `Undetermined`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Without a hint.
    NotLeader,
    /// Without a list of regions.
    EpochNotMatch,
    RegionNotFound,
    KeyNotInRegion,
    StoreNotMatch,
    MismatchPeerId,
    MaxTimestampNotSynced,
    ReadIndexNotReady,
    ProposalInMergingMode,
    StaleCommand,
    RegionNotInitialized,
    ServerIsBusy,
    DiskFull,
    RecoveryInProgress,
    IsWitness,
    FlashbackInProgress,
    RaftEntryTooLarge,
    Undetermined,
    /// An error with a message and no other field.
    MessageOnly,
}

/// How a store ends a feed stream. Its subscriptions end at once, without error events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamEnd {
    Error,
    Ok,
    /// The stream stays open, but sends nothing more and ignores requests.
    Silent,
    /// Silent for this long, then an error: by then the client may have opened a replacement.
    Late(Duration),
}

/// What is wrong with a region's resolved timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResolvedFault {
    /// The region is left out, with no error, even for new subscriptions.
    Silent,
    /// It stays where it is, and pulls up to seven other regions of the store back to it.
    Stuck,
    /// It is 0, and so is that of up to seven other regions of the store.
    Zero,
}

/// How PD's leader refuses calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PdFault {
    /// `UNAVAILABLE`, "server not started".
    NotStarted,
    /// Status OK, and `NOT_BOOTSTRAPPED` in the header.
    NotBootstrapped,
    /// Status OK, and `UNKNOWN` in the header.
    RateLimited,
}

impl Refusal {
    pub const ALL: [Self; 19] = [
        Self::NotLeader,
        Self::EpochNotMatch,
        Self::RegionNotFound,
        Self::KeyNotInRegion,
        Self::StoreNotMatch,
        Self::MismatchPeerId,
        Self::MaxTimestampNotSynced,
        Self::ReadIndexNotReady,
        Self::ProposalInMergingMode,
        Self::StaleCommand,
        Self::RegionNotInitialized,
        Self::ServerIsBusy,
        Self::DiskFull,
        Self::RecoveryInProgress,
        Self::IsWitness,
        Self::FlashbackInProgress,
        Self::RaftEntryTooLarge,
        Self::Undetermined,
        Self::MessageOnly,
    ];
}
