//! Waiting for a cluster's feed.

use std::sync::OnceLock;
use std::time::Duration;

use futures::future::BoxFuture;
use spanfeed_core::{Error, Result, Ts};
use tokio::time::timeout;

const SILENT_WAIT: Duration = Duration::from_secs(10);

/// Returns once the feed has delivered all up to a ts, and fails if it will not.
pub type FeedWait = Box<dyn Fn(Ts) -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub struct FeedProgress {
    wait: FeedWait,
    /// Otherwise each table would wait as long again.
    first_failure: OnceLock<Error>,
}

impl FeedProgress {
    pub fn new(wait: FeedWait) -> Self {
        Self { wait, first_failure: OnceLock::new() }
    }

    pub(super) async fn wait_until(&self, ts: Ts) -> Result<()> {
        if let Some(failure) = self.first_failure.get() {
            return Err(failure.clone());
        }
        let mut waiting = (self.wait)(ts);
        let outcome = match timeout(SILENT_WAIT, &mut waiting).await {
            Ok(outcome) => outcome,
            Err(_) => {
                tracing::warn!(
                    "some rows look different, and can be judged once the feed's checkpoint has passed \
                     ts {ts}; a backlog, a slow DDL or a table's copy can keep it back"
                );
                waiting.await
            }
        };
        outcome.map_err(|error| self.first_failure.get_or_init(|| error).clone())
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future};

    use super::*;

    #[tokio::test]
    async fn a_feed_that_was_waited_for_in_vain_is_not_waited_for_again() {
        let behind = || Err(Error::invalid("behind"));
        let feed = FeedProgress::new(Box::new(move |ts| match ts {
            Ts(1) => future::ready(Ok(())).boxed(),
            Ts(2) => future::ready(behind()).boxed(),
            _ => future::pending().boxed(),
        }));
        let outcomes = [1, 2, 3].map(|ts| feed.wait_until(Ts(ts)).now_or_never());
        assert_eq!(outcomes, [Some(Ok(())), Some(behind()), Some(behind())]);
    }
}
