//! A sink that has work and takes none of it, and the counts that show this.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What has stood still for [`Stall::AFTER`] or longer. Nodes report it, so it is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stall {
    /// A span has yet to open its source and its sink.
    Start,
    RedoLog,
    /// The sink is in the middle of a DDL.
    Ddl,
    /// Also any that a later release adds.
    #[serde(other)]
    Sink,
}

/// What has passed between an inbox and its sink.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Of changes, given to the sink.
    pub batches: u64,
    /// Given to the sink.
    pub barriers: u64,
    /// Barriers that the sink has neither answered nor passed on to a metered sink.
    pub open_barriers: u64,
    pub confirmations: u64,
}

/// Clones count together.
#[derive(Clone, Debug, Default)]
pub struct TrafficMeter(Arc<Mutex<Traffic>>);

/// Travels with a barrier, which counts as open until this is dropped.
#[derive(Debug)]
pub(crate) struct OpenBarrier(TrafficMeter);

impl Stall {
    pub const AFTER: Duration = Duration::from_secs(30);
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Start => "the source or the sink has not opened",
            Self::RedoLog => "the redo log has stored nothing",
            Self::Ddl => "the sink has not finished a DDL",
            Self::Sink => "the sink has taken nothing",
        };
        let seconds = Self::AFTER.as_secs();
        write!(f, "{what} for over {seconds} s; the feed keeps trying, and logs the errors it gets")
    }
}

impl TrafficMeter {
    pub fn read(&self) -> Traffic {
        *self.traffic()
    }

    pub(crate) fn count_batch(&self) {
        self.traffic().batches += 1;
    }

    pub(crate) fn open_barrier(&self) -> OpenBarrier {
        let mut traffic = self.traffic();
        traffic.barriers += 1;
        traffic.open_barriers += 1;
        OpenBarrier(self.clone())
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.0.lock().expect("no panic under this lock")
    }
}

impl OpenBarrier {
    pub fn count_confirmation(&self) {
        self.0.traffic().confirmations += 1;
    }
}

impl Drop for OpenBarrier {
    fn drop(&mut self) {
        self.0.traffic().open_barriers -= 1;
    }
}
