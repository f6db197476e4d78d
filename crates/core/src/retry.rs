//! Repeating a call that may succeed later.

use std::time::Duration;

use backon::Retryable;
use tokio::time::Instant;

use crate::{Backoff, Error, ErrorKind, Result};

/// Repeats `attempt` while it is unavailable, until `timeout` has passed. [`Duration::MAX`] never
/// gives up. `on_retry` is told of each failure that another attempt follows.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    backoff: Backoff,
    timeout: Duration,
    attempt: impl FnMut() -> F,
    mut on_retry: impl FnMut(&Error),
) -> Result<T> {
    let began = Instant::now();
    let salt = fastrand::u64(..);
    let delays = (0..=u32::MAX).map(move |failures| backoff.delay(failures, salt));
    attempt
        .retry(delays)
        .when(|error| error.kind() == ErrorKind::Unavailable && began.elapsed() < timeout)
        .notify(|error, _| on_retry(error))
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff::from_millis(1000, 1000);

    /// The outcome, and the number of retries.
    async fn run(timeout: Duration, outcomes: Vec<Result<u8>>) -> (Result<u8>, usize) {
        let mut outcomes = outcomes.into_iter();
        let mut retries = 0;
        let attempt = || std::future::ready(outcomes.next().unwrap());
        let outcome = retry(BACKOFF, timeout, attempt, |_| retries += 1).await;
        (outcome, retries)
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_outage_is_retried_and_only_until_the_timeout() {
        let away = || Err(Error::unavailable("away"));
        let wrong = || Err(Error::invalid("wrong"));
        assert_eq!(run(Duration::MAX, vec![away(), away(), Ok(7)]).await, (Ok(7), 2));
        assert_eq!(run(Duration::MAX, vec![away(), wrong(), Ok(7)]).await, (wrong(), 1));
        assert_eq!(run(Duration::from_millis(500), vec![away(), away(), Ok(7)]).await, (away(), 1));
    }
}
