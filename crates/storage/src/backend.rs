//! From a URI to a client. TiCDC's parameters win over each service's environment variables.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use object_store::local::LocalFileSystem;
use object_store::multipart::MultipartStore;
use object_store::{Attributes, ObjectStore};
use spanfeed_core::{Result, Uri, causes};
use tokio::sync::OnceCell;

use crate::clients::{Clients, MultipartClients};
use crate::options::{storage_class, text, with_acl};
use crate::{aws, azure, gcs};

/// Stands in for S3, if it is set.
static BUCKETS: OnceLock<Buckets> = OnceLock::new();

/// Gives the bucket of that name.
pub type Buckets = fn(&str) -> (Arc<dyn ObjectStore>, Arc<dyn MultipartStore>);

/// Puts simulated buckets behind every `s3://` URI that this process opens from now on.
pub fn simulate(buckets: Buckets) {
    BUCKETS.get_or_init(|| buckets);
}

pub(crate) struct Backend {
    /// For a bucket of S3, these are for the region that is assumed until it has been looked up.
    clients: Clients,
    s3: Option<aws::Bucket>,
    /// Holds `None` if the assumed region was right.
    relocated: OnceCell<Option<Clients>>,
    /// The least time between two writes to one object.
    pub rewrite_interval: Duration,
}

impl Backend {
    pub fn open(uri: &Uri) -> Result<Self> {
        crate::choose_tls_provider();
        if uri.has_login() {
            return Err(uri.error("it takes no login before the bucket; give keys as parameters"));
        }
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let refuse = |error: object_store::Error| uri.error(causes(&error));
        match (uri.scheme(), uri.hosts()) {
            ("file" | "local" | "nfs", []) if !uri.path().is_empty() => {
                let objects = Arc::new(LocalFileSystem::new());
                let creator = objects.clone();
Ok(Self::new(Clients { objects, creator, multipart: None, attributes: Attributes::new() }))
            }
            ("s3", [bucket]) if let Some(buckets) = BUCKETS.get() => {
                let (objects, service) = buckets(bucket);
let attributes = Attributes::new();
                let multipart =
                    MultipartClients { creator: service.clone(), service, attributes: attributes.clone() };
                let creator = objects.clone();
                Ok(Self::new(Clients { creator, objects, multipart: Some(multipart), attributes }))
            }
            ("s3", [bucket]) if is_name(bucket) => {
                let bucket = aws::Bucket::open(uri, bucket)?;
                let clients = bucket.clients(bucket.assumed_region()).map_err(refuse)?;
                Ok(Self { s3: Some(bucket), ..Self::new(clients) })
            }
            ("gcs" | "gs", [bucket]) if is_name(bucket) => {
                let builder = gcs::builder(uri)?.with_bucket_name(bucket);
                let service = builder.clone().build().map_err(refuse)?;
                let builder = builder.with_credentials(service.credentials().clone());
                let creator = text(uri, "predefined-acl")?.map(|acl| {
                    let acl = gcs::hyphenated(&acl);
                    builder.with_client_options(with_acl("x-goog-acl", &acl)).build()
                });
                let creator = creator.transpose().map_err(refuse)?;
                let class = storage_class(uri, "storage-class")?;
                let clients = Clients::remote(service, creator, class.clone(), class);
                Ok(Self { rewrite_interval: gcs::REWRITE_INTERVAL, ..Self::new(clients) })
            }
            ("azure" | "azblob", [container]) if is_name(container) => {
                // The library refuses to begin an upload with a tier, so the client adds that itself.
                let service = azure::open(uri, container)?;
                let tier = storage_class(uri, "access-tier")?;
                Ok(Self::new(Clients::remote(service, None, tier, Attributes::new())))
            }
            _ => Err(uri.error(
                "it must be file:///folder or s3://bucket/folder, or the same with nfs, gcs or azure",
            )),
        }
    }

    /// The first call may have to ask where the bucket is.
    pub async fn clients(&self) -> object_store::Result<&Clients> {
        let Some(bucket) = &self.s3 else { return Ok(&self.clients) };
        let relocate = || async {
            let region = bucket.other_region().await?;
            region.map(|region| bucket.clients(&region)).transpose()
        };
        Ok(self.relocated.get_or_try_init(relocate).await?.as_ref().unwrap_or(&self.clients))
    }

    pub fn is_local(&self) -> bool {
        self.clients.multipart.is_none()
    }

    fn new(clients: Clients) -> Self {
        Self { clients, s3: None, relocated: OnceCell::new(), rewrite_interval: Duration::ZERO }
    }
}
