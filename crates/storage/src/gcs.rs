//! Google Cloud Storage's parameters.

use std::time::Duration;

use object_store::gcp::GoogleCloudStorageBuilder;
use spanfeed_core::{Result, Uri};

use crate::cleartext::Guard;
use crate::options::{base, client_options, endpoint, no_retries, parameter};
use crate::secret_file::read_text;

/// The service takes one write a second to the same object.
pub(crate) const REWRITE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn builder(uri: &Uri) -> Result<GoogleCloudStorageBuilder> {
    // The library refuses a key file together with a key from the environment.
    let gcs = match parameter(uri, "credentials-file")? {
        Some(path) => {
            GoogleCloudStorageBuilder::new().with_service_account_key(read_text(path.as_ref())?)
        }
        None => GoogleCloudStorageBuilder::from_env(),
    };
    let gcs = gcs.with_retry(no_retries()).with_client_options(client_options());
    let gcs = gcs.with_http_connector(Guard::of(uri)?);
    // TiCDC's endpoint is that of the JSON API, and we speak the XML one beside it.
    let root = |url| base(url).trim_end_matches("/storage/v1");
    let url = endpoint(uri)?;
    Ok(url.iter().map(root).fold(gcs, GoogleCloudStorageBuilder::with_base_url))
}

/// TiCDC takes the JSON API's `bucketOwnerRead` for the XML one's `bucket-owner-read`.
pub(crate) fn hyphenated(name: &str) -> String {
    let spell = |c: char| [c.is_ascii_uppercase().then_some('-'), Some(c.to_ascii_lowercase())];
    name.chars().flat_map(spell).flatten().collect()
}
