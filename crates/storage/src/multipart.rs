//! Uploads in parts.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, PutMultipartOptions, PutPayload};
use spanfeed_core::{Error, Result};

use crate::Storage;
use crate::clients::MultipartClients;
use crate::failure::found;

/// An object larger than this goes to a bucket in parts of this size.
const PART_BYTES: usize = 8 << 20;

/// A bucket lists no unfinished upload, so a marker beside the object holds its id meanwhile.
const MARKER_SUFFIX: &str = ".upload";
const MARKER_BYTES_MAX: u64 = 64 << 10;
const ABORT_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// Some refusals last: with KMS, a part that arrives again and late gets a tag that we never hear.
const COMPLETION_RETRIES: u32 = 6;

impl Storage {
    /// Like [`Storage::put`], with up to `in_flight` parts on their way. The name must be new.
    pub async fn upload(&self, name: &str, content: Vec<Bytes>, in_flight: usize) -> Result<()> {
        let size: usize = content.iter().map(Bytes::len).sum();
        let clients = self.retry("write", name, || self.backend.clients()).await?;
        let service = match &clients.multipart {
            Some(service) if size > PART_BYTES => service,
            _ => return self.put(name, content).await,
        };
        let marker = format!("{name}{MARKER_SUFFIX}");
        let parts = split_into_parts(content);
        while !self.send_parts(service, name, &marker, &parts, in_flight).await? {
            tracing::warn!("the upload of {} was aborted; starting again", self.location(name));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        self.delete(&marker).await
    }

    /// Deletes something that a listing showed. If it is the marker of an upload, that is aborted.
    pub async fn discard(&self, listed: &str) -> Result<()> {
        let clients = self.retry("delete", listed, || self.backend.clients()).await?;
        if let Some(MultipartClients { service, .. }) = &clients.multipart
            && let Some(name) = listed.strip_suffix(MARKER_SUFFIX)
            && let Some((id, _)) = self.get(listed, MARKER_BYTES_MAX).await?
        {
            let path = self.path(name);
            let id = String::from_utf8_lossy(&id).into_owned();
            let abort = || async { found(service.abort_multipart(&path, &id).await) };
            self.with_retry_timeout(ABORT_RETRY_TIMEOUT)
                .retry("abort the upload of", name, abort)
                .await?;
        }
        self.delete(listed).await
    }

    /// False if the upload has to start again.
    async fn send_parts(
        &self,
        MultipartClients { service, creator, attributes }: &MultipartClients,
        name: &str,
        marker: &str,
        parts: &[PutPayload],
        in_flight: usize,
    ) -> Result<bool> {
        let path = &self.path(name);
        let options = PutMultipartOptions::from(attributes.clone());
        let create = || creator.create_multipart_opts(path, options.clone());
        let id = &self.retry("write", name, create).await?;
        self.put(marker, vec![id.clone().into()]).await?;
        let send = async |index: usize| {
            let put =
                || async { found(service.put_part(path, id, index, parts[index].clone()).await) };
            self.retry("write", name, put).await
        };
        let sends: Vec<_> = (0..parts.len()).map(send).collect();
        let sent: Result<Vec<_>, Error> =
            stream::iter(sends).buffered(in_flight).try_collect().await;
        if sent.is_err() {
            // Failing that, the marker stays for whoever sweeps the folder.
            let _ = self.discard(marker).await;
        }
        let Some(sent) = sent?.into_iter().collect::<Option<Vec<_>>>() else { return Ok(false) };
        let refusals = AtomicU32::new(0);
        let complete = || async {
            let Err(error) = service.complete_multipart(path, id, sent.clone()).await else {
                return Ok(true);
            };
            // After a lost reply, S3 knows no such upload and Azure no such blocks.
            match found(self.backend.clients().await?.objects.head(path).await)? {
                Some(_) => Ok(true),
                None if refusals.fetch_add(1, Ordering::Relaxed) >= COMPLETION_RETRIES => Ok(false),
                None => found::<()>(Err(error)).map(|_| false),
            }
        };
        let is_complete = self.retry("write", name, complete).await?;
        if !is_complete {
            let _ = self.discard(marker).await;
        }
        Ok(is_complete)
    }
}

/// Equal parts, since some services take no others. Nothing is copied.
fn split_into_parts(content: Vec<Bytes>) -> Vec<PutPayload> {
    let mut parts = Vec::<Vec<Bytes>>::new();
    let mut free = 0;
    for mut piece in content {
        while !piece.is_empty() {
            if free == 0 {
                parts.push(Vec::new());
                free = PART_BYTES;
            }
            let taken = piece.split_to(piece.len().min(free));
            free -= taken.len();
            parts.last_mut().expect("one was pushed").push(taken);
        }
    }
    parts.into_iter().map(PutPayload::from_iter).collect()
}
