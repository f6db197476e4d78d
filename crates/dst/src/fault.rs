//! What goes wrong, beyond the chaos that each simulated cluster makes for itself.

/// The source's clock stays within this of the true time.
pub const CLOCK_STEP_MS_MAX: i64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    Crash,
    Signal,
    Freeze,
    Partition,
    NoReplies,
    Delay,
    Reset,
    /// A node loses everyone, and finds the target again long before it hears that its lease is over.
    Zombie,
    DiskFull,
    DiskDamage,
    ClockStep,
    EtcdElection,
    EtcdCompaction,
    BucketFlaky,
    BucketFull,
    TargetFull,
    TargetSlow,
    TargetRollsBack,
    LateWrites,
    CrashAmidLateWrites,
    SlowScans,
    StalledScans,
    CarelessGc,
    Pause,
    Move,
    Resign,
    Resync,
    /// A node dies as soon as the target has run a DDL, before any checkpoint says so.
    CrashAtDdl,
    /// Every node dies as soon as the spans have stored their pause for a DDL.
    CrashInDdlPause,
    /// A table is resynced, and every node dies at some steps of the next copies.
    CrashInCopy,
}

impl Fault {
    /// One plan in so many has it.
    pub fn rarity(self) -> u8 {
        match self {
            Self::Resync | Self::CarelessGc | Self::CrashAmidLateWrites | Self::Zombie => 6,
            Self::CrashInCopy => 1,
            _ => 2,
        }
    }
}
