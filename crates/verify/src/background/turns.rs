//! Bounds what the checks of all feeds in a process cost together.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// For what other tasks and the kernel do to bring a step one answer.
const WAKE_COST: Duration = Duration::from_micros(200);
/// A process that was frozen has not been working.
const POLL_COST_MAX: Duration = Duration::from_secs(1);
/// The servers may be kept reading for this many times the share of the time that the CPU gets.
const SERVER_SHARE_FACTOR: u32 = 10;
/// A server that hangs must not end the checks of other feeds for hours.
const READ_TIME_MAX: Duration = Duration::from_secs(60);

/// One step runs at a time, and a pause in proportion to its CPU time follows it. Clones share the turns.
#[derive(Clone, Default)]
pub struct Turns(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// When the next step may begin. A step holds the lock, and the others queue for it.
    free_at: Mutex<Option<Instant>>,
    /// What has been spent since the last pause.
    cost_micros: AtomicU64,
}

impl Turns {
    /// The time that `work` spends waiting costs only what it charges.
    pub(crate) async fn take<T>(&self, cpu_percent: u32, work: impl Future<Output = T>) -> T {
        let mut free_at = self.0.free_at.lock().await;
        if let Some(free_at) = *free_at {
            sleep_until(free_at).await;
        }
        let mut work = pin!(work);
        let outcome = poll_fn(|context| {
            let began = Instant::now();
            let polled = work.as_mut().poll(context);
            self.charge(began.elapsed().min(POLL_COST_MAX) + WAKE_COST);
            polled
        })
        .await;
        let cost = Duration::from_micros(self.0.cost_micros.swap(0, Ordering::Relaxed));
        *free_at = Some(Instant::now() + cost * (100 - cpu_percent) / cpu_percent);
        outcome
    }

    /// For the time that a step has waited for its reads. So a slow server is asked less often.
    pub(crate) fn charge_servers(&self, read_time: Duration) {
        self.charge(read_time.min(READ_TIME_MAX) / SERVER_SHARE_FACTOR);
    }

    /// For work that a step leaves to other tasks.
    pub(crate) fn charge(&self, cost: Duration) {
        self.0.cost_micros.fetch_add(cost.as_micros() as u64, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn two_hundred_feeds_share_one_percent() {
        let turns = Turns::default();
        let began = Instant::now();
        let cost = Duration::from_millis(10);
        let step = || turns.take(1, async { turns.charge(cost - WAKE_COST) });
        join_all((0..=200).map(|_| step())).await;
        assert_eq!(began.elapsed().as_secs(), (200 * 99 * cost).as_secs());
    }
}
