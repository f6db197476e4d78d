//! A marker, visible from any machine, that a feed is writing to a target of keys. It tells
//! `verify --repair` to stay away.
//!
//! It is a short-lived service safepoint in the source's PD, set so high that it holds nothing back.

use std::convert::Infallible;
use std::time::Duration;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_sink::{Destination, KeyStore};
use spanfeed_tikv::Pd;

const TTL: Duration = Duration::from_secs(15);
const REMOVE_TIMEOUT: Duration = Duration::from_secs(2);
const HOLDS_NOTHING: Ts = Ts(i64::MAX as u64);

pub struct WriteMarker {
    pd: Pd,
    service_id: String,
}

impl WriteMarker {
    /// `None` for a destination that holds no keys.
    pub async fn put(
        source: &Pd,
        destination: &dyn Destination,
        feed_id: &str,
    ) -> Result<Option<Self>> {
        let Some(target) = destination.store().keys() else { return Ok(None) };
        let marker =
            Self { pd: source.clone(), service_id: format!("{}{feed_id}", prefix(target)) };
        marker.set(TTL).await?;
        Ok(Some(marker))
    }

    /// Fails if any feed has one for `target`.
    pub async fn refuse_any(source: &Pd, target: &dyn KeyStore) -> Result<()> {
        let prefix = prefix(target);
        let safe_points = source.service_safe_points().await?;
        let Some(feed_id) = safe_points.iter().find_map(|(id, _)| id.strip_prefix(&prefix)) else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "feed {feed_id} is running and writes to this target, and a repair would race it; stop the feed \
             first (one that was killed counts as running for {} s)",
            TTL.as_secs()
        )))
    }

    pub async fn keep_alive(&self) -> Infallible {
        loop {
            tokio::time::sleep(TTL / 3).await;
            // The feed reports it when PD is away.
            let _ = self.set(TTL).await;
        }
    }

    pub async fn remove(self) {
        // Failing that, it expires.
        let _ = tokio::time::timeout(REMOVE_TIMEOUT, self.set(Duration::ZERO)).await;
    }

    async fn set(&self, ttl: Duration) -> Result<()> {
        self.pd.set_service_safe_point(&self.service_id, HOLDS_NOTHING, ttl).await.map(drop)
    }
}

fn prefix(target: &dyn KeyStore) -> String {
    let cluster_id = target.client().pd().cluster_id();
    let keyspace = target.client().keyspace();
    format!("spanfeed-writing-{cluster_id}-{}-{}-", keyspace.id(), keyspace.mode())
}
