//! The calls that every kind of storage answers, and how failures are retried.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::{Path, PathPart};
use object_store::{GetOptions, ObjectStoreExt, PutMode, PutOptions, PutPayload, UpdateVersion};
use spanfeed_core::{Backoff, Error, Result, Uri};
use tokio::time::{Instant, sleep_until};

use crate::backend::Backend;
use crate::failure::{Failure, FailureKind, found};
use crate::listing::Listing;
use crate::local;

const BACKOFF: Backoff = Backoff::from_millis(50, 10_000);
/// These take about six seconds. A refusal that outlasts them is no accident.
const REFUSAL_RETRIES: u32 = 7;
const PROBE_REFUSAL_RETRIES: u32 = 2;
/// A storage that retries for no longer than this is being probed, and logs no retry.
pub(crate) const PROBE_RETRY_TIMEOUT: Duration = Duration::from_secs(2);

/// One folder of objects. A name may hold slashes.
///
/// A write returns once it is durable. Each call is repeated for as long as its error is
/// retryable, unless [`Storage::with_retry_timeout`] sets a limit.
#[derive(Clone)]
pub struct Storage {
    pub(crate) backend: Arc<Backend>,
    pub(crate) folder: Path,
    /// The folder's URI, without parameters.
    root: String,
    retry_timeout: Duration,
}

/// Names one content of an object, for [`Storage::swap`].
#[derive(Clone, Debug)]
pub struct Version {
    tags: UpdateVersion,
    /// A local file has no tag that could not repeat.
    content: Bytes,
    /// It was written no later than this.
    seen_at: Instant,
}

impl Storage {
    /// Checks the URI, and neither sends nor creates anything.
    pub fn open(uri: &Uri) -> Result<Self> {
        let backend = Backend::open(uri)?;
        uri.refuse_unknown()?;
        let folder = Path::parse(uri.path()).map_err(|error| uri.error(error))?;
        let root = format!("{}://{}/{}", uri.scheme(), uri.hosts().concat(), uri.path());
        let root = root.trim_end_matches('/').to_owned();
        Ok(Self { backend: Arc::new(backend), folder, root, retry_timeout: Duration::MAX })
    }

    #[must_use]
    pub fn folder(&self, name: &str) -> Self {
        Self { folder: self.path(name), root: self.location(name), ..self.clone() }
    }

    /// The folder of exactly this name, as a listing shows it. [`Storage::folder`] would escape some
    /// characters, such as all that are not ASCII.
    pub fn listed_folder(&self, name: &str) -> Result<Self> {
        let part = PathPart::parse(name).map_err(|_| {
            Error::invalid(format!("{} cannot have a folder named {name:?}", self.root))
        })?;
        Ok(Self {
            folder: self.folder.clone().join(part),
            root: self.location(name),
            ..self.clone()
        })
    }

    #[must_use]
    pub fn with_retry_timeout(&self, retry_timeout: Duration) -> Self {
        Self { retry_timeout, ..self.clone() }
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn location(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    /// The least time that the service wants between two writes to one object.
    pub fn rewrite_interval(&self) -> Duration {
        self.backend.rewrite_interval
    }

    pub async fn put(&self, name: &str, content: Vec<Bytes>) -> Result<()> {
        let path = self.path(name);
        let put = || async {
            if self.backend.is_local() {
                return local::put(&path, content.clone()).await;
            }
            let clients = self.backend.clients().await?;
            let payload = PutPayload::from_iter(content.clone());
            let options = PutOptions::from(clients.attributes.clone());
            clients.creator.put_opts(&path, payload, options).await.map(drop)
        };
        self.retry("write", name, put).await
    }

    /// Writes only if the object is still at `version`, or with `None` absent. Returns `None` if it
    /// was not, which after a lost reply can be the work of this very call.
    pub async fn swap(
        &self,
        name: &str,
        version: Option<&Version>,
        content: Bytes,
    ) -> Result<Option<Version>> {
        use object_store::Error::{AlreadyExists, Precondition};
        // The condition lets no other write come between, so this keeps all writers to the limit.
        if let Some(version) = version
            && !self.rewrite_interval().is_zero()
        {
            sleep_until(version.seen_at + self.rewrite_interval()).await;
        }
        let path = self.path(name);
        let swap = || async {
            if self.backend.is_local() {
                let old = version.map(|version| version.content.clone());
                let swapped = local::swap(&path, old, content.clone()).await?;
                return Ok(swapped.then_some(UpdateVersion { e_tag: None, version: None }));
            }
            let mode = version.map_or(PutMode::Create, |old| PutMode::Update(old.tags.clone()));
            let clients = self.backend.clients().await?;
            match clients.creator.put_opts(&path, content.clone().into(), mode.into()).await {
                Err(refusal @ (AlreadyExists { .. } | Precondition { .. })) => {
                    // Services give these answers for other reasons too, such as a locked object.
                    let stored = found(clients.objects.head(&path).await)?;
                    let expected = version.map(|version| &version.tags.e_tag);
                    let is_unchanged = stored.as_ref().map(|meta| &meta.e_tag) == expected;
                    if is_unchanged { Err(refusal) } else { Ok(None) }
                }
                other => other.map(|written| Some(written.into())),
            }
        };
        let tags = self.retry("write", name, swap).await?;
        Ok(tags.map(|tags| Version { tags, content, seen_at: Instant::now() }))
    }

    /// The whole object, or `None` if there is none.
    pub async fn get(&self, name: &str, bytes_max: u64) -> Result<Option<(Bytes, Version)>> {
        let path = self.path(name);
        let get = || async {
            let objects = &self.backend.clients().await?.objects;
            let Some(object) = found(objects.get(&path).await)? else {
                return Ok(Ok(None));
            };
            let meta = object.meta.clone();
            if meta.size > bytes_max {
                return Ok(Err(meta.size));
            }
            let content = object.bytes().await?;
            let tags = UpdateVersion { e_tag: meta.e_tag, version: meta.version };
            Ok(Ok(Some((content.clone(), Version { tags, content, seen_at: Instant::now() }))))
        };
        self.retry("read", name, get).await?.map_err(|size| {
            let location = self.location(name);
            Error::invalid(format!("{location} has {size} bytes, and may have only {bytes_max}"))
        })
    }

    /// The part of `range` that the object has, and its whole size. `None` if there is no object.
    pub async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Option<(Bytes, u64)>> {
        let path = self.path(name);
        let get = || async {
            let objects = &self.backend.clients().await?.objects;
            let options = GetOptions::new().with_range(Some(range.clone()));
            match found(objects.get_opts(&path, options).await) {
                Ok(None) => Ok(None),
                Ok(Some(object)) => {
                    let size = object.meta.size;
                    Ok(Some((object.bytes().await?, size)))
                }
                // A range that starts past the end fails like any other request.
                Err(error) => match objects.head(&path).await {
                    Ok(meta) if meta.size <= range.start => Ok(Some((Bytes::new(), meta.size))),
                    _ => Err(error),
                },
            }
        };
        self.retry("read", name, get).await
    }

    pub async fn list(&self) -> Result<Listing> {
        let list = || async {
            if self.backend.is_local() {
                return local::list(&self.folder).await;
            }
            let objects = &self.backend.clients().await?.objects;
            let listed = objects.list_with_delimiter(Some(&self.folder)).await?;
            let name = |path: &Path| path.filename().map(str::to_owned);
            Ok(Listing {
                objects: listed.objects.iter().filter_map(|meta| name(&meta.location)).collect(),
                folders: listed.common_prefixes.iter().filter_map(name).collect(),
            })
        };
        self.retry("list", "", list).await
    }

    /// An object that is not there counts as deleted.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        let delete = || async {
            if self.backend.is_local() {
                return local::delete(&self.folder, name).await;
            }
            found(self.backend.clients().await?.objects.delete(&path).await).map(drop)
        };
        self.retry("delete", name, delete).await
    }

    /// Removes a local folder if it is empty. A bucket has no folders of its own.
    pub async fn remove_if_empty(&self) {
        if self.backend.is_local() {
            let _ = tokio::fs::remove_dir(local::absolute(&self.folder)).await;
        }
    }

    pub(crate) fn path(&self, name: &str) -> Path {
        name.split('/').fold(self.folder.clone(), Path::join)
    }

    pub(crate) async fn retry<T, F>(
        &self,
        verb: &str,
        name: &str,
        call: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let refusals = AtomicU32::new(0);
        let attempt = || async {
            call().await.map_err(|error| {
                let Failure { kind, reason } = Failure::of(&error);
                let text = format!("cannot {verb} {}: {reason:.600}", self.location(name));
                let is_retryable = match kind {
                    FailureKind::Retryable => true,
                    FailureKind::Refused => refusals.fetch_add(1, Relaxed) < self.refusal_retries(),
                    FailureKind::Permanent => false,
                };
                if is_retryable { Error::unavailable(text) } else { Error::invalid(text) }
            })
        };
        let warn = |error: &Error| {
            if !self.is_probing() {
                tracing::warn!("{error}; trying again");
            }
        };
        spanfeed_core::retry(BACKOFF, self.retry_timeout, attempt, warn).await
    }

    fn refusal_retries(&self) -> u32 {
        if self.is_probing() { PROBE_REFUSAL_RETRIES } else { REFUSAL_RETRIES }
    }

    fn is_probing(&self) -> bool {
        self.retry_timeout <= PROBE_RETRY_TIMEOUT
    }
}
