//! The object storage behind claim checks.

use bytes::Bytes;
use spanfeed_core::{Error, Result};
use spanfeed_storage::Storage;

use crate::config::Secret;

/// No broker takes a larger message, so no claim stands for one.
const OBJECT_BYTES_MAX: u64 = 1 << 30;

pub struct Store(pub Storage);

impl Store {
    pub fn open(uri: &Secret) -> Result<Self> {
        let storage = uri.0.parse().and_then(|uri| Storage::open(&uri));
        storage.map(Self).map_err(|error| error.context("claim-check-storage-uri"))
    }

    /// Only the last part of `location` is used, so that no message can point outside the folder.
    async fn get(&self, location: &str) -> Result<Bytes> {
        let name = location.rsplit('/').next().unwrap_or_default();
        let missing = || Error::invalid(format!("{} is missing", self.0.location(name)));
        Ok(self.0.get(name, OBJECT_BYTES_MAX).await?.ok_or_else(missing)?.0)
    }
}

/// The object at a claim's location, for a consumer that may have been given no storage.
pub async fn claimed(store: Option<&Store>, location: &str) -> Result<Bytes> {
    let missing =
        || Error::invalid("it is a claim check: add claim-check-storage-uri to the upstream URI");
    store.ok_or_else(missing)?.get(location).await
}

pub fn not_alone() -> Error {
    Error::invalid("a claim check must be alone in its message, and lead to no other")
}
