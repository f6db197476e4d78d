//! S3's parameters, and the clients for one bucket.

mod credentials;
mod http;
mod region;
mod signer;

use std::sync::Arc;

use object_store::Attributes;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use spanfeed_core::{Result, Uri};

use self::credentials::Provider;
use self::region::{DEFAULT_REGION, is_region, look_up_region};
pub use self::signer::{AwsIdentity, AwsSigner};
use crate::cleartext::CleartextGuard;
use crate::clients::Clients;
use crate::options::{
    base, client_options, endpoint, flag, no_retries, storage_class, text, with_acl,
};

pub(crate) struct Bucket {
    builder: AmazonS3Builder,
    acl: Option<String>,
    class: Attributes,
    region: String,
    /// Where to ask for the region. `None` if the URI settles it.
    lookup_url: Option<String>,
}

impl Bucket {
    pub fn open(uri: &Uri, name: &str) -> Result<Self> {
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(name)
            .with_client_options(client_options())
            .with_http_connector(CleartextGuard::of(uri)?)
            .with_retry(no_retries())
            .with_disable_bulk_delete(true);
        for (parameter, key) in [
            ("region", "aws_region"),
            ("sse", "aws_server_side_encryption"),
            ("sse-kms-key-id", "aws_sse_kms_key_id"),
        ] {
            if let Some(value) = text(uri, parameter)? {
                builder = builder.with_config(key.parse().expect("the library knows it"), value);
            }
        }
        // With this, BR only notes that the bucket has locks.
        flag(uri, "object-lock-enabled")?;

        let given_region = builder.get_config_value(&Key::Region);
        let region = given_region.clone().unwrap_or_else(|| DEFAULT_REGION.into());
        if !is_region(&region) {
            return Err(uri.error("region must be a name such as eu-west-1"));
        }
        let provider = Provider::new(uri, given_region)?;
        let builder = with_endpoint_style(builder, uri, name)?.with_credentials(Arc::new(provider));

        // Other providers do not all answer truly. The region in the environment is the machine's.
        let is_amazons = matches!(uri.get("provider"), None | Some("aws"));
        let needs_lookup = is_amazons && uri.get("region").is_none();
        Ok(Self {
            lookup_url: needs_lookup.then(|| bucket_url(&builder, name, &region)),
            acl: text(uri, "acl")?,
            class: storage_class(uri, "storage-class")?,
            builder,
            region,
        })
    }

    pub fn assumed_region(&self) -> &str {
        &self.region
    }

    pub fn clients(&self, region: &str) -> object_store::Result<Clients> {
        let builder = self.builder.clone().with_region(region);
        let service = builder.clone().build()?;
        let options = self.acl.as_ref().map(|acl| with_acl("x-amz-acl", acl));
        let creator = options.map(|options| builder.with_client_options(options).build());
        Ok(Clients::remote(service, creator.transpose()?, self.class.clone(), self.class.clone()))
    }

    /// The bucket's region, if the service names another than the assumed one.
    pub async fn other_region(&self) -> object_store::Result<Option<String>> {
        let Some(url) = &self.lookup_url else { return Ok(None) };
        let failed = |source| object_store::Error::Generic { store: "S3", source };
        let region = look_up_region(url).await.map_err(failed)?;
        Ok(region.filter(|region| *region != self.region))
    }
}

/// Sets the endpoint, and whether the bucket's name is part of its host.
fn with_endpoint_style(
    builder: AmazonS3Builder,
    uri: &Uri,
    bucket: &str,
) -> Result<AmazonS3Builder> {
    let accelerate = flag(uri, "use-accelerate-endpoint")? == Some(true);
    // These providers serve no path-style requests.
    let hosted = matches!(uri.get("provider"), Some("alibaba" | "netease" | "tencent"));
    let hosted = flag(uri, "force-path-style")? == Some(false) || hosted || accelerate;
    let builder = builder.with_virtual_hosted_style_request(hosted);
    let url = match endpoint(uri)? {
        Some(mut url) if hosted => {
            let host = format!("{bucket}.{}", url.host_str().unwrap_or_default());
            url.set_host(Some(&host))
                .map_err(|_| uri.error("this endpoint needs force-path-style"))?;
            base(&url).to_owned()
        }
        Some(url) => base(&url).to_owned(),
        None if accelerate => format!("https://{bucket}.s3-accelerate.amazonaws.com"),
        None => return Ok(builder),
    };
    Ok(builder.with_config(Key::S3Endpoint, url))
}

fn bucket_url(builder: &AmazonS3Builder, bucket: &str, region: &str) -> String {
    let setting = |key| builder.get_config_value(&key);
    let is_hosted = setting(Key::VirtualHostedStyleRequest).as_deref() == Some("true");
    match setting(Key::S3Endpoint).or_else(|| setting(Key::Endpoint)) {
        Some(endpoint) if is_hosted => endpoint,
        Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        None => format!("https://s3.{region}.amazonaws.com/{bucket}"),
    }
}
