//! The object storage behind claim checks.

use std::time::Duration;

use bytes::Bytes;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use spanfeed_core::{Backoff, Error, ErrorKind, Result, Uri, causes};

use crate::config::Secret;

const BACKOFF: Backoff = Backoff::from_millis(200, 10_000);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// No broker takes a larger message, so no claim stands for one.
const OBJECT_BYTES_MAX: u64 = 1 << 30;

/// One folder of objects.
pub struct Store {
    objects: Box<dyn ObjectStore>,
    folder: Path,
    /// The storage URI without its parameters.
    root: String,
}

impl Store {
    pub fn open(uri: &Secret) -> Result<Self> {
        Self::from_uri(&uri.0).map_err(|error| error.context("claim-check-storage-uri"))
    }

    /// Fails unless an object can be stored now.
    pub async fn probe(&self) -> Result<()> {
        let path = self.path("spanfeed-probe");
        let put =
            tokio::time::timeout(PROBE_TIMEOUT, self.objects.put(&path, Bytes::new().into())).await;
        let put = put.map_err(|_| Error::unavailable(format!("{} does not answer", self.root)))?;
        put.map_err(|error| self.failed("write to", &error))?;
        // A feed needs no right to delete.
        let _ = tokio::time::timeout(PROBE_TIMEOUT, self.objects.delete(&path)).await;
        Ok(())
    }

    pub fn location(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    /// Returns once the object is durable, however long that takes.
    pub async fn put(&self, name: &str, object: Bytes) -> Result<()> {
        let path = self.path(name);
        self.retry("write to", || self.objects.put(&path, object.clone().into())).await.map(drop)
    }

    /// Only the last part of `location` is used, so that no message can point outside the folder.
    pub async fn get(&self, location: &str) -> Result<Bytes> {
        let path = self.path(location.rsplit('/').next().unwrap_or_default());
        let get = || async {
            let object = self.objects.get(&path).await?;
            if object.meta.size > OBJECT_BYTES_MAX {
                Ok(None)
            } else {
                object.bytes().await.map(Some)
            }
        };
        let object = self.retry("read from", get).await?;
        object.ok_or_else(|| Error::invalid(format!("{path} in {} is over 1 GiB", self.root)))
    }

    fn from_uri(text: &str) -> Result<Self> {
        let uri: Uri = text.parse()?;
        let refuse = |error: &dyn std::error::Error| uri.error(causes(error));
        let (objects, host, folder): (Box<dyn ObjectStore>, _, _) =
            match (uri.scheme(), uri.hosts()) {
                ("file" | "local", []) => {
                    let folder = format!("/{}", uri.path());
                    std::fs::create_dir_all(&folder).map_err(|error| refuse(&error))?;
                    let files =
                        LocalFileSystem::new_with_prefix(folder).map_err(|error| refuse(&error))?;
                    (Box::new(files.with_fsync(true)), "", "")
                }
                ("s3", [bucket]) => {
                    crate::choose_tls_provider();
                    let s3 = s3(&uri)?
                        .with_bucket_name(bucket)
                        .build()
                        .map_err(|error| refuse(&error))?;
                    (Box::new(s3), &**bucket, uri.path())
                }
                _ => return Err(uri.error("it must be file:///folder or s3://bucket/folder")),
            };
        if let [name, ..] = uri.unknown()[..] {
            return Err(uri.error(format_args!("unknown parameter {name}")));
        }
        let root =
            format!("{}://{host}/{}", uri.scheme(), uri.path()).trim_end_matches('/').to_owned();
        Ok(Self { objects, folder: Path::from(folder), root })
    }

    fn path(&self, name: &str) -> Path {
        self.folder.clone().join(name)
    }

    async fn retry<T, F>(&self, what: &str, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let mut failures = 0;
        loop {
            match call().await.map_err(|error| self.failed(what, &error)) {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    tracing::warn!("{error}; trying again")
                }
                result => return result,
            }
            tokio::time::sleep(BACKOFF.delay(failures, fastrand::u64(..))).await;
            failures = failures.saturating_add(1);
        }
    }

    fn failed(&self, what: &str, error: &object_store::Error) -> Error {
        let why = causes(error).replace(['\r', '\n'], " ");
        let text = format!("cannot {what} the claim-check storage {}: {why:.600}", self.root);
        if matches!(error, object_store::Error::Generic { .. }) {
            Error::unavailable(text)
        } else {
            Error::invalid(text)
        }
    }
}

/// TiCDC's parameters, over the usual `AWS_*` variables.
fn s3(uri: &Uri) -> Result<AmazonS3Builder> {
    let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
    let mut s3 = AmazonS3Builder::from_env().with_retry(retry).with_disable_bulk_delete(true);
    for (name, key) in [
        ("access-key", AmazonS3ConfigKey::AccessKeyId),
        ("secret-access-key", AmazonS3ConfigKey::SecretAccessKey),
        ("session-token", AmazonS3ConfigKey::Token),
        ("region", AmazonS3ConfigKey::Region),
    ] {
        if let Some(value) = uri.get(name) {
            // These go into a header, and the client panics on text that no header can hold.
            if !value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
                return Err(uri.error(format_args!("{name} must be printable ASCII")));
            }
            s3 = s3.with_config(key, value.replace(' ', "+"));
        }
    }
    let web = |text: &str| {
        reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    };
    if let Some(url) = uri.read("endpoint", "an http or https URL", web)? {
        s3 = s3
            .with_allow_http(url.scheme() == "http")
            .with_config(AmazonS3ConfigKey::S3Endpoint, url);
    }
    if let Some(path_style) = uri.flag("force-path-style")? {
        s3 = s3.with_virtual_hosted_style_request(!path_style);
    }
    Ok(s3)
}
