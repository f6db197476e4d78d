//! A sign, visible from any machine, that a feed is writing to a target.
//!
//! It is a short-lived service safepoint in the source's PD, set so high that it holds nothing back.

use std::convert::Infallible;
use std::time::Duration;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_sink_tikv::Target;
use spanfeed_tikv::Pd;

const TTL: Duration = Duration::from_secs(15);
const HOLDS_NOTHING: Ts = Ts(i64::MAX as u64);

pub struct Sign {
    pd: Pd,
    service_id: String,
}

impl Sign {
    pub async fn put_up(source: &Pd, target: &Target, feed_id: &str) -> Result<Self> {
        let sign = Self { pd: source.clone(), service_id: format!("{}{feed_id}", prefix(target)) };
        sign.set(TTL).await?;
        Ok(sign)
    }

    pub async fn keep_up(&self) -> Infallible {
        loop {
            tokio::time::sleep(TTL / 3).await;
            // The feed reports it when PD is away.
            let _ = self.set(TTL).await;
        }
    }

    pub async fn take_down(self) {
        // Failing that, it expires.
        let _ = tokio::time::timeout(Duration::from_secs(2), self.set(Duration::ZERO)).await;
    }

    async fn set(&self, ttl: Duration) -> Result<()> {
        self.pd.set_service_safe_point(&self.service_id, HOLDS_NOTHING, ttl).await.map(drop)
    }
}

pub async fn refuse_if_up(source: &Pd, target: &Target) -> Result<()> {
    let prefix = prefix(target);
    match source.service_safe_points().await?.iter().find_map(|(id, _)| id.strip_prefix(&prefix)) {
        None => Ok(()),
        Some(feed_id) => Err(Error::invalid(format!(
            "feed {feed_id} is running and writes to this target, and a repair would race it; stop the feed \
             first (one that was killed counts as running for {} s)",
            TTL.as_secs()
        ))),
    }
}

fn prefix(Target { client, .. }: &Target) -> String {
    let (cluster_id, keyspace) = (client.pd().cluster_id(), client.keyspace());
    format!("spanfeed-writing-{cluster_id}-{}-{}-", keyspace.id(), keyspace.mode())
}
