//! The hold on the source's garbage collection.

use std::time::Duration;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_tikv::Pd;

/// A service safepoint in PD. Without one, garbage collection could remove a delete that the feed
/// has yet to read, and no store would say so.
#[derive(Clone)]
pub struct Hold {
    pd: Pd,
    service_id: String,
    ttl: Duration,
}

impl Hold {
    pub fn new(pd: Pd, feed_id: &str, ttl: Duration) -> Self {
        Self { pd, service_id: format!("spanfeed-{feed_id}"), ttl }
    }

    pub fn service_id(&self) -> &str {
        &self.service_id
    }

    /// Makes sure that everything above `needed_ts` is there now and stays for the TTL.
    pub async fn renew(&self, needed_ts: Ts) -> Result<()> {
        let lost_through = self.place(needed_ts).await?;
        if lost_through > needed_ts { Err(overtaken(needed_ts, lost_through)) } else { Ok(()) }
    }

    /// Asks for everything above `needed_ts` to stay, and returns the ts up to which changes may have
    /// been collected. If that is higher, nothing is held.
    pub async fn place(&self, needed_ts: Ts) -> Result<Ts> {
        let mut minimum =
            self.pd.set_service_safe_point(&self.service_id, needed_ts, self.ttl).await?;
        if minimum.safe_point > needed_ts && minimum.service_id == self.service_id {
            // The feed has rewound, and PD does not let the lowest holder go lower. Renewing where
            // it stands is the best there is; the GC safepoint tells whether that was enough.
            let stands_at = minimum.safe_point;
            minimum = self.pd.set_service_safe_point(&self.service_id, stands_at, self.ttl).await?;
            minimum.safe_point =
                if minimum.safe_point > stands_at { minimum.safe_point } else { needed_ts };
        }
        Ok(minimum.safe_point.max(self.pd.gc_safe_point().await?))
    }

    pub async fn release(&self) -> Result<()> {
        self.pd.set_service_safe_point(&self.service_id, Ts::ZERO, Duration::ZERO).await.map(drop)
    }
}

/// PD lets a collector move the safepoint past every hold, so a hold alone proves nothing.
pub async fn check_safe_point(pd: &Pd, needed_ts: Ts) -> Result<()> {
    let safe_point = pd.gc_safe_point().await?;
    if safe_point > needed_ts { Err(overtaken(needed_ts, safe_point)) } else { Ok(()) }
}

pub fn overtaken(needed_ts: Ts, safe_point: Ts) -> Error {
    Error::lost(format!(
        "the feed needs every change after ts {}, but the source's garbage collection has reached the \
         GC safepoint {}, so deletes may be gone; start a new feed with --copy, or in a cluster resync it",
        needed_ts.described(),
        safe_point.described(),
    ))
}
