//! Waiting for states.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long any one state may take to come about. Generous, because only a failing test waits it out.
pub const DEADLINE: Duration = Duration::from_secs(120);

const POLL: Duration = Duration::from_millis(100);

/// Asks `probe` until it answers `Ok`, and panics with its last `Err` at the deadline.
pub async fn eventually<T, E: Debug, F>(what: &str, probe: impl FnMut() -> F) -> T
where
    F: Future<Output = Result<T, E>>,
{
    poll_every(POLL, what, probe).await
}

/// The same for a probe that costs far less than most, or far more.
pub(crate) async fn poll_every<T, E: Debug, F>(
    interval: Duration,
    what: &str,
    mut probe: impl FnMut() -> F,
) -> T
where
    F: Future<Output = Result<T, E>>,
{
    let start = Instant::now();
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(last) => {
                assert!(start.elapsed() < DEADLINE, "timed out waiting for {what}: {last:?}")
            }
        }
        tokio::time::sleep(interval).await;
    }
}

/// Waits until `condition` holds.
pub async fn until<F: Future<Output = bool>>(what: &str, mut condition: impl FnMut() -> F) {
    eventually(what, || {
        let holds = condition();
        async { holds.await.then_some(()).ok_or("it never happened") }
    })
    .await;
}
