//! A bucket in memory, whose requests take time, fail, lose their replies and land late.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::ambient::now_ms;
use crate::net::{self, Disruption, Service};
use crate::process::running;

/// What the product is given.
pub const URI: &str = "s3://remote/logs";
/// The same objects, at once and without faults.
pub const DIRECT_URI: &str = "s3://direct/logs";

pub static FULL_UNTIL_MS: AtomicU64 = AtomicU64::new(0);
pub static FLAKY_UNTIL_MS: AtomicU64 = AtomicU64::new(0);
/// Counts the writes that have landed.
pub static WRITES: AtomicU64 = AtomicU64::new(0);

static OBJECTS: LazyLock<Arc<InMemory>> = LazyLock::new(Arc::default);
static SERVER: OnceLock<Handle> = OnceLock::new();

#[derive(Debug)]
struct Remote;

/// Requests are carried out on `server`, so that one outlives the process that sent it.
pub fn serve(server: Handle) {
    SERVER.get_or_init(|| server);
    spanfeed_storage::simulate(|name| -> (Arc<dyn ObjectStore>, Arc<dyn MultipartStore>) {
        // No file here is large enough to go in parts.
        let parts = OBJECTS.clone();
        if name == "direct" { (OBJECTS.clone(), parts) } else { (Arc::new(Remote), parts) }
    });
}

async fn call<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let is_flaky = now_ms() < FLAKY_UNTIL_MS.load(Relaxed);
    let pause = |most_ms: u64| Duration::from_millis(fastrand::u64(..most_ms));
    let land = |after| {
        SERVER.get().expect("it is served").spawn(async move {
            sleep(after).await;
            work.await
        })
    };
    match (
        net::disruption(running(), Service::Bucket.addr()),
        fastrand::u8(..if is_flaky { 6 } else { 1 }),
    ) {
        (Some(Disruption::Partition), _) | (None, 3) => {}
        (Some(Disruption::NoReplies | Disruption::Reset), _) | (None, 4) => drop(land(pause(50))),
        (None, 5) => drop(land(pause(6000))),
        (Some(Disruption::Delay(most_ms)), _) => return land(pause(most_ms)).await?,
        (None, _) => return land(pause(50)).await?,
    }
    sleep(pause(1000)).await;
    Err(failure("no answer"))
}

fn failure(why: &str) -> Error {
    Error::Generic { store: "simulated", source: why.into() }
}

#[async_trait::async_trait]
impl ObjectStore for Remote {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let path = path.clone();
        call(async move {
            if now_ms() < FULL_UNTIL_MS.load(Relaxed) {
                return Err(failure("507 Insufficient Storage"));
            }
            WRITES.fetch_add(1, Relaxed);
            OBJECTS.put_opts(&path, payload, options).await
        })
        .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let path = path.clone();
        call(async move { OBJECTS.get_opts(&path, options).await }).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let delete = |path: Path| async move {
            WRITES.fetch_add(1, Relaxed);
            OBJECTS.delete(&path).await.map(|()| path)
        };
        paths.and_then(move |path| call(delete(path))).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let prefix = prefix.cloned();
        call(async move { OBJECTS.list_with_delimiter(prefix.as_ref()).await }).await
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        unreachable!("the product lists one folder at a time")
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("the product sends parts one by one")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the product copies no object")
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(URI)
    }
}
