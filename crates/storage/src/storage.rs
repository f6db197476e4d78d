//! The calls that every kind of storage answers, and how failures are retried.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStoreExt, PutMode, PutOptions, PutPayload, UpdateVersion};
use spanfeed_core::{Backoff, Error, ErrorKind, Result, Uri, causes};
use tokio::time::{Instant, sleep};

use crate::backend::Backend;
use crate::local;
use crate::probe::PROBE_PATIENCE;

const BACKOFF: Backoff = Backoff::from_millis(50, 10_000);

/// One folder of objects. A name may hold slashes.
///
/// A write returns once it is durable. Each call is repeated for as long as it fails in a way that
/// may pass, unless [`Storage::with_patience`] sets a limit.
#[derive(Clone)]
pub struct Storage {
    pub(crate) backend: Arc<Backend>,
    pub(crate) folder: Path,
    /// The folder's URI, without parameters.
    root: String,
    patience: Duration,
}

/// Names one content of an object, for [`Storage::swap`].
#[derive(Clone, Debug)]
pub struct Version {
    tags: UpdateVersion,
    /// A local file has no tag that could not repeat.
    content: Bytes,
}

/// The names directly inside a folder.
#[derive(Debug, Default)]
pub struct Listing {
    /// In a local folder, these include what interrupted writes left: a name, `#` and a number.
    pub objects: Vec<String>,
    pub folders: Vec<String>,
}

impl Storage {
    /// Checks the URI, and neither sends nor creates anything.
    pub fn open(uri: &Uri) -> Result<Self> {
        let backend = Backend::open(uri)?;
        if let [name, ..] = uri.unknown()[..] {
            let question = spanfeed_core::suggest::question(uri.nearest(name));
            return Err(uri.error(format_args!("unknown parameter {name}{question}")));
        }
        let folder = Path::parse(uri.path()).map_err(|error| uri.error(error))?;
        let root = format!("{}://{}/{}", uri.scheme(), uri.hosts().concat(), uri.path());
        let root = root.trim_end_matches('/').to_owned();
        Ok(Self { backend: Arc::new(backend), folder, root, patience: Duration::MAX })
    }

    #[must_use]
    pub fn folder(&self, name: &str) -> Self {
        Self { folder: self.path(name), root: self.location(name), ..self.clone() }
    }

    #[must_use]
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn location(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    pub async fn put(&self, name: &str, content: Vec<Bytes>) -> Result<()> {
        let (path, payload) = (self.path(name), PutPayload::from_iter(content));
        let options = PutOptions::from(self.backend.attributes.clone());
        let put = || self.backend.creator.put_opts(&path, payload.clone(), options.clone());
        self.retry("write", name, put).await.map(drop)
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
        let path = self.path(name);
        let swap = || async {
            if self.backend.is_local() {
                let old = version.map(|version| version.content.clone());
                let swapped = local::swap(&path, old, content.clone()).await?;
                return Ok(swapped.then_some(UpdateVersion { e_tag: None, version: None }));
            }
            let mode = version.map_or(PutMode::Create, |old| PutMode::Update(old.tags.clone()));
            match self.backend.creator.put_opts(&path, content.clone().into(), mode.into()).await {
                Err(AlreadyExists { .. } | Precondition { .. }) => Ok(None),
                other => other.map(|written| Some(written.into())),
            }
        };
        let tags = self.retry("write", name, swap).await?;
        Ok(tags.map(|tags| Version { tags, content }))
    }

    /// The whole object, or `None` if there is none.
    pub async fn get(&self, name: &str, bytes_max: u64) -> Result<Option<(Bytes, Version)>> {
        let path = self.path(name);
        let get = || async {
            let Some(object) = found(self.backend.objects.get(&path).await)? else {
                return Ok(Ok(None));
            };
            let meta = object.meta.clone();
            if meta.size > bytes_max {
                return Ok(Err(meta.size));
            }
            let content = object.bytes().await?;
            let tags = UpdateVersion { e_tag: meta.e_tag, version: meta.version };
            Ok(Ok(Some((content.clone(), Version { tags, content }))))
        };
        self.retry("read", name, get).await?.map_err(|size| {
            let location = self.location(name);
            Error::invalid(format!("{location} has {size} bytes, and may have only {bytes_max}"))
        })
    }

    /// The part of `range` that the object has, and its whole size. `None` if there is no object.
    pub async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Option<(Bytes, u64)>> {
        let (path, objects) = (self.path(name), &self.backend.objects);
        let get = || async {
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
            let listed = self.backend.objects.list_with_delimiter(Some(&self.folder)).await?;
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
            found(self.backend.objects.delete(&path).await).map(drop)
        };
        self.retry("delete", name, delete).await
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
        let (began, mut failures) = (Instant::now(), 0);
        loop {
            let error = match call().await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.failed(verb, name, &error),
            };
            let delay = BACKOFF.delay(failures, fastrand::u64(..));
            if error.kind() != ErrorKind::Unavailable || began.elapsed() + delay > self.patience {
                return Err(error);
            }
            if self.patience > PROBE_PATIENCE {
                tracing::warn!("{error}; trying again");
            }
            sleep(delay).await;
            failures = failures.saturating_add(1);
        }
    }

    fn failed(&self, verb: &str, name: &str, error: &object_store::Error) -> Error {
        let why = causes(error).replace(['\r', '\n'], " ");
        // A request's URL can hold an Azure signature.
        let why = why.split("sig=").next().unwrap_or_default();
        let text = format!("cannot {verb} {}: {why:.600}", self.location(name));
        if matches!(error, object_store::Error::Generic { .. }) {
            Error::unavailable(text)
        } else {
            Error::invalid(text)
        }
    }
}

pub(crate) fn found<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
