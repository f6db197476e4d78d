//! Claim checks: a message that is too large is stored as an object, and a short one points to it.

use bytes::Bytes;
use spanfeed_codec::Message;
use spanfeed_codec::claim::Layout;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_storage::Storage;

use crate::metrics::ClaimMetrics;

/// No broker takes a larger message, so no claim stands for one.
const OBJECT_BYTES_MAX: u64 = 1 << 30;

/// The folder or bucket of `claim-check-storage-uri`.
pub struct ClaimStore(Storage);

/// Where a sink's large messages go, and in what form.
pub struct ClaimCheck {
    pub store: ClaimStore,
    pub(crate) layout: Layout,
}

/// The claim check of a sink that runs.
pub struct ClaimWriter {
    pub check: ClaimCheck,
    pub metrics: ClaimMetrics,
}

/// An object that is not stored yet.
pub struct Claim {
    pub location: String,
    name: String,
    layout: Layout,
}

impl ClaimStore {
    /// Reaches nothing, but reads the files that the URI names.
    pub fn open(uri: &str) -> Result<Self> {
        let storage = uri.parse().and_then(|uri| Storage::open(&uri));
        storage.map(Self).map_err(|error| error.context("claim-check-storage-uri"))
    }

    pub fn storage(&self) -> &Storage {
        &self.0
    }
}

impl ClaimWriter {
    pub fn layout(&self) -> Layout {
        self.check.layout
    }

    pub fn reserve(&self, ts: Ts, layout: Layout) -> Claim {
        let name = format!("{ts}-{:032x}{}", fastrand::u128(..), layout.ending());
        Claim { location: self.check.store.0.location(&name), name, layout }
    }

    pub async fn store(&self, claim: Claim, whole: &Message<'_>) -> Result<()> {
        let _timer = self.metrics.duration.start_timer();
        self.check.store.0.put(&claim.name, vec![claim.layout.encode(whole).into()]).await?;
        self.metrics.count.inc();
        Ok(())
    }
}

/// The object at a claim's location, for a consumer that may have been given no storage. Only the last
/// part of `location` is used, so that no message can point outside the folder.
pub async fn fetch_claimed(store: Option<&ClaimStore>, location: &str) -> Result<Bytes> {
    let Some(ClaimStore(storage)) = store else {
        return Err(Error::invalid(
            "it is a claim check: add claim-check-storage-uri to the upstream URI",
        ));
    };
    let name = location.rsplit('/').next().unwrap_or_default();
    match storage.get(name, OBJECT_BYTES_MAX).await? {
        Some((object, _)) => Ok(object),
        None => Err(Error::invalid(format!("{} is missing", storage.location(name)))),
    }
}

pub fn claim_not_alone() -> Error {
    Error::invalid("a claim check must be alone in its message, and lead to no other")
}
