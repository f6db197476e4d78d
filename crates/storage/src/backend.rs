//! From a URI to a client. TiCDC's parameters win over each service's environment variables.

use std::sync::Arc;
use std::time::Duration;

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::multipart::MultipartStore;
use object_store::{Attribute, Attributes, ClientOptions, ObjectStore, RetryConfig};
use reqwest::header::{HeaderMap, HeaderValue};
use spanfeed_core::{Result, Uri, causes};

use crate::aws;

/// No request carries more than a part.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Backend {
    pub objects: Arc<dyn ObjectStore>,
    /// `None` for a local folder.
    pub parts: Option<Arc<dyn MultipartStore>>,
    /// For objects that are written once.
    pub attributes: Attributes,
}

impl Backend {
    pub fn open(uri: &Uri) -> Result<Self> {
        crate::choose_tls_provider();
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        match (uri.scheme(), uri.hosts()) {
            ("file" | "local" | "nfs", []) if !uri.path().is_empty() => {
                let objects = Arc::new(LocalFileSystem::new().with_fsync(true));
                Ok(Self { objects, parts: None, attributes: Attributes::new() })
            }
            ("s3", [bucket]) if is_name(bucket) => {
                Self::remote(uri, aws::builder(uri, bucket)?.build(), "storage-class")
            }
            ("gcs" | "gs", [bucket]) if is_name(bucket) => {
                Self::remote(uri, gcs(uri)?.with_bucket_name(bucket).build(), "storage-class")
            }
            ("azure" | "azblob", [container]) if is_name(container) => {
                Self::remote(uri, azure(uri)?.with_container_name(container).build(), "access-tier")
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
        uri: &Uri,
        built: object_store::Result<S>,
        class_parameter: &str,
    ) -> Result<Self> {
        let service = Arc::new(built.map_err(|error| uri.error(causes(&error)))?);
        let class = text(uri, class_parameter)?.map(|class| (Attribute::StorageClass, class));
        Ok(Self {
            objects: service.clone(),
            parts: Some(service),
            attributes: class.into_iter().collect(),
        })
    }
}

fn gcs(uri: &Uri) -> Result<GoogleCloudStorageBuilder> {
    let options = client_options(uri, &[("predefined-acl", "x-goog-acl")])?;
    // The library refuses a key file together with a key from the environment.
    let gcs = match parameter(uri, "credentials-file") {
        Some(path) => GoogleCloudStorageBuilder::new().with_service_account_path(path),
        None => GoogleCloudStorageBuilder::from_env(),
    };
    let gcs = gcs.with_retry(no_retries()).with_client_options(options);
    // TiCDC's endpoint is that of the JSON API, and we speak the XML one beside it.
    let root = |url| base(url).trim_end_matches("/storage/v1");
    let url = endpoint(uri)?;
    Ok(url.iter().map(root).fold(gcs, GoogleCloudStorageBuilder::with_base_url))
}

fn azure(uri: &Uri) -> Result<MicrosoftAzureBuilder> {
    let options = client_options(uri, &[("encryption-scope", "x-ms-encryption-scope")])?;
    let (key, sas) = (text(uri, "account-key")?, text(uri, "sas-token")?);
    let mut azure =
        MicrosoftAzureBuilder::from_env().with_retry(no_retries()).with_client_options(options);
    if let Ok(account) = std::env::var("AZURE_STORAGE_ACCOUNT") {
        azure = azure.with_account(account);
    }
    if let (None, Ok(key)) =
        (azure.get_config_value(&AzureConfigKey::AccessKey), std::env::var("AZURE_STORAGE_KEY"))
    {
        azure = azure.with_access_key(key);
    }
    if let Some(key) = key {
        azure = azure.with_access_key(key).with_credential_type("access_key");
    }
    if let Some(sas) = sas {
        azure = azure.with_config(AzureConfigKey::SasKey, sas).with_credential_type("sas_token");
    }
    let azure =
        text(uri, "account-name")?.into_iter().fold(azure, |it, name| it.with_account(name));
    let azure =
        text(uri, "encryption-key")?.into_iter().fold(azure, |it, key| it.with_encryption_key(key));
    Ok(endpoint(uri)?.iter().fold(azure, |azure, url| azure.with_endpoint(base(url).into())))
}

/// Each of `headers` is a parameter, and the header that carries it.
pub(crate) fn client_options(uri: &Uri, headers: &[(&str, &'static str)]) -> Result<ClientOptions> {
    let mut map = HeaderMap::new();
    for &(name, header) in headers {
        if let Some(value) = text(uri, name)? {
            map.insert(header, HeaderValue::from_str(&value).expect("it is printable"));
        }
    }
    let options = ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_default_headers(map);
    // Plain HTTP is used only where someone has typed it.
    Ok(options.with_allow_http(true))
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
