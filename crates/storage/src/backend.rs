//! From a URI to a client. TiCDC's parameters win over each service's environment variables.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::multipart::MultipartStore;
use object_store::{Attribute, Attributes, ClientOptions, ObjectStore, RetryConfig};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use spanfeed_core::{Result, Uri, causes};

use crate::secret_file::read_text;
use crate::{aws, azure};

/// No request carries more than a part.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Stands in for S3, if it is set.
static BUCKETS: OnceLock<Buckets> = OnceLock::new();

/// Gives the bucket of that name.
pub type Buckets = fn(&str) -> (Arc<dyn ObjectStore>, Arc<dyn MultipartStore>);

/// Puts simulated buckets behind every `s3://` URI that this process opens from now on.
pub fn simulate(buckets: Buckets) {
    BUCKETS.get_or_init(|| buckets);
}

pub(crate) struct Backend {
    pub objects: Arc<dyn ObjectStore>,
    /// The same with the ACL, which S3 refuses on a part and the library does not sign in a listing.
    pub creator: Arc<dyn ObjectStore>,
    /// `None` for a local folder.
    pub parts: Option<Parts>,
    /// For objects that are written once.
    pub attributes: Attributes,
}

pub(crate) struct Parts {
    pub service: Arc<dyn MultipartStore>,
    /// Begins an upload, with `attributes`.
    pub creator: Arc<dyn MultipartStore>,
    pub attributes: Attributes,
}

impl Backend {
    pub fn open(uri: &Uri) -> Result<Self> {
        crate::choose_tls_provider();
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let refuse = |error: object_store::Error| uri.error(causes(&error));
        match (uri.scheme(), uri.hosts()) {
            ("file" | "local" | "nfs", []) if !uri.path().is_empty() => {
                let objects = Arc::new(LocalFileSystem::new().with_fsync(true));
                let (creator, attributes) = (objects.clone(), Attributes::new());
                Ok(Self { objects, creator, parts: None, attributes })
            }
            ("s3", [bucket]) if let Some(buckets) = BUCKETS.get() => {
                let ((objects, service), attributes) = (buckets(bucket), Attributes::new());
                let parts = Parts { creator: service.clone(), service, attributes: attributes.clone() };
                Ok(Self { creator: objects.clone(), objects, parts: Some(parts), attributes })
            }
            ("s3", [bucket]) if is_name(bucket) => {
                let builder = aws::builder(uri, bucket)?;
                let service = builder.clone().build().map_err(refuse)?;
                let builder = builder.with_credentials(service.credentials().clone());
                let creator = text(uri, "acl")?
                    .map(|acl| builder.with_client_options(with_acl("x-amz-acl", &acl)).build());
                let class = class(uri, "storage-class")?;
                Ok(Self::remote(service, creator.transpose().map_err(refuse)?, class.clone(), class))
            }
            ("gcs" | "gs", [bucket]) if is_name(bucket) => {
                let builder = gcs(uri)?.with_bucket_name(bucket);
                let service = builder.clone().build().map_err(refuse)?;
                let builder = builder.with_credentials(service.credentials().clone());
                let creator = text(uri, "predefined-acl")?.map(|acl| {
                    builder.with_client_options(with_acl("x-goog-acl", &hyphenated(&acl))).build()
                });
                let class = class(uri, "storage-class")?;
                Ok(Self::remote(service, creator.transpose().map_err(refuse)?, class.clone(), class))
            }
            ("azure" | "azblob", [container]) if is_name(container) => {
                // The library refuses to begin an upload with a tier, so the client adds that itself.
                let service = azure::open(uri, container)?;
                Ok(Self::remote(service, None, class(uri, "access-tier")?, Attributes::new()))
            }
            _ => Err(uri.error(
                "it must be file:///folder or s3://bucket/folder, or the same with nfs, gcs or azure",
            )),
        }
    }

    pub fn is_local(&self) -> bool {
        self.parts.is_none()
    }

    fn remote<S: ObjectStore + MultipartStore>(
        service: S,
        creator: Option<S>,
        attributes: Attributes,
        upload_attributes: Attributes,
    ) -> Self {
        let service = Arc::new(service);
        let creator = creator.map_or_else(|| service.clone(), Arc::new);
        Self {
            objects: service.clone(),
            creator: creator.clone(),
            parts: Some(Parts { service, creator, attributes: upload_attributes }),
            attributes,
        }
    }
}

fn gcs(uri: &Uri) -> Result<GoogleCloudStorageBuilder> {
    // The library refuses a key file together with a key from the environment.
    let gcs = match parameter(uri, "credentials-file") {
        Some(path) => {
            GoogleCloudStorageBuilder::new().with_service_account_key(read_text(path.as_ref())?)
        }
        None => GoogleCloudStorageBuilder::from_env(),
    };
    let gcs = gcs.with_retry(no_retries()).with_client_options(client_options());
    // TiCDC's endpoint is that of the JSON API, and we speak the XML one beside it.
    let root = |url| base(url).trim_end_matches("/storage/v1");
    let url = endpoint(uri)?;
    Ok(url.iter().map(root).fold(gcs, GoogleCloudStorageBuilder::with_base_url))
}

/// TiCDC takes the JSON API's `bucketOwnerRead` for the XML one's `bucket-owner-read`.
fn hyphenated(name: &str) -> String {
    let spell = |c: char| [c.is_ascii_uppercase().then_some('-'), Some(c.to_ascii_lowercase())];
    name.chars().flat_map(spell).flatten().collect()
}

fn class(uri: &Uri, parameter: &str) -> Result<Attributes> {
    Ok(text(uri, parameter)?.map(|class| (Attribute::StorageClass, class)).into_iter().collect())
}

fn with_acl(header: &'static str, acl: &str) -> ClientOptions {
    let value = HeaderValue::from_str(acl).expect("it is printable");
    client_options()
        .with_default_headers(HeaderMap::from_iter([(HeaderName::from_static(header), value)]))
}

pub(crate) fn client_options() -> ClientOptions {
    // Plain HTTP is used only where someone has typed it.
    ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_allow_http(true)
}

/// [`crate::Storage`] does the retrying, for every kind of storage alike.
pub(crate) fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

pub(crate) fn endpoint(uri: &Uri) -> Result<Option<reqwest::Url>> {
    let web = |text: &str| {
        reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    };
    uri.read("endpoint", "an http or https URL", web)
}

pub(crate) fn base(url: &reqwest::Url) -> &str {
    url.as_str().trim_end_matches('/')
}

/// A parameter that goes into a header, where the client would panic on other text. A space can
/// only be a `+` of base64 that was not escaped.
pub(crate) fn text(uri: &Uri, name: &str) -> Result<Option<String>> {
    match parameter(uri, name) {
        Some(value) if !value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) => {
            Err(uri.error(format_args!("{name} must be printable ASCII")))
        }
        value => Ok(value.map(|value| value.replace(' ', "+"))),
    }
}

/// TiCDC takes `_` for `-`.
fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.get(name).or(uri.get(&name.replace('-', "_")))
}
