//! What every command works on.

use std::time::Duration;

use spanfeed_api::Failure;
use spanfeed_cluster::{Feed, Metadata};
use spanfeed_sink::Connectors;
use spanfeed_tikv::Pd;
use tokio::time::{Instant, sleep};

use crate::secrets::Secrets;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// How long a command waits for spans to stop. The API gives a request ten seconds.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Admin {
    pub metadata: Metadata,
    /// For reaching a feed's sink from this process.
    pub secrets: Secrets,
    pub connectors: Connectors,
}

impl Admin {
    pub fn new(metadata: Metadata, secrets: Secrets, connectors: Connectors) -> Self {
        Self { metadata, secrets, connectors }
    }

    pub fn pd(&self) -> &Pd {
        self.metadata.etcd().pd()
    }

    pub(super) async fn change<T>(
        &self,
        id: &str,
        change: impl FnMut(&mut Feed) -> Result<T>,
    ) -> Result<T> {
        self.metadata.update(id, change).await?.ok_or_else(|| Failure::no_feed(id))
    }

    /// Tries again while `change` says false, because of `reason`.
    pub(super) async fn persist(
        &self,
        id: &str,
        reason: &str,
        mut change: impl FnMut(&mut Feed) -> Result<bool>,
    ) -> Result<()> {
        let deadline = Instant::now() + STOP_TIMEOUT;
        while !self.change(id, &mut change).await? {
            if Instant::now() >= deadline {
                let why = format!("the feed {id} cannot be changed yet: {reason}");
                return Err(Failure::internal("", why));
            }
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}
