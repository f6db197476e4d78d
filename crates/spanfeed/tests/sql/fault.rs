//! How a run fails.

use std::fmt;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// `spanfeed` ended with an error.
    Stopped,
    /// It did not reach a ts in time.
    Stalled,
    /// It reported success over a target that is not equal to the source.
    Differs,
    /// `verify` did not call an equal target equal.
    FalseAlarm,
    /// The script, a server or this harness failed.
    Harness,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub detail: String,
}

pub type Outcome<T = ()> = Result<T, Fault>;

impl Fault {
    pub fn new(kind: FaultKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.detail)
    }
}

/// Turns a panic into a fault, so that one run's end leaves the others running.
pub async fn caught<T>(run: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(Fault::new(FaultKind::Harness, text.unwrap_or("a panic")))
    })
}
