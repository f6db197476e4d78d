//! Objects that are written once, and never replaced.

use bytes::Bytes;
use object_store::Error::{AlreadyExists, Precondition};
use object_store::{ObjectStoreExt, PutMode, PutOptions, PutPayload};
use spanfeed_core::Result;

use crate::failure::found;
use crate::{Storage, local};

const COMPARED_BYTES: usize = 1 << 20;

impl Storage {
    /// Writes a whole object in one step, unless there is one of that name. Returns whether the
    /// object now holds `content`.
    pub async fn create(&self, name: &str, content: &[Bytes]) -> Result<bool> {
        let path = self.path(name);
        let create = || async {
            if self.backend.is_local() {
                return local::create(&path, content.to_vec()).await;
            }
            let clients = self.backend.clients().await?;
            let payload = PutPayload::from_iter(content.iter().cloned());
            let options = PutOptions { mode: PutMode::Create, ..clients.attributes.clone().into() };
            match clients.creator.put_opts(&path, payload, options).await {
                // Services give these answers for other reasons too, such as a write under way.
                Err(refusal @ (AlreadyExists { .. } | Precondition { .. })) => {
                    found(clients.objects.head(&path).await)?.map(|_| false).ok_or(refusal)
                }
                other => other.map(|_| true),
            }
        };
        // After a lost reply, the object that is in the way is the work of this very call.
        Ok(self.retry("write", name, create).await? || self.holds(name, content).await?)
    }

    async fn holds(&self, name: &str, content: &[Bytes]) -> Result<bool> {
        let size: u64 = content.iter().map(|piece| piece.len() as u64).sum();
        let mut start = 0;
        for part in content.iter().flat_map(|piece| piece.chunks(COMPARED_BYTES)) {
            let end = start + part.len() as u64;
            let stored = self.get_range(name, start..end).await?;
            if !stored.is_some_and(|(bytes, whole)| whole == size && bytes == part) {
                return Ok(false);
            }
            start = end;
        }
        Ok(size > 0)
    }
}
