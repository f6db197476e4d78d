//! Google Cloud Storage's parameters.

use std::time::Duration;

use object_store::gcp::GoogleCloudStorageBuilder;
use spanfeed_core::{Result, Uri};

use crate::cleartext::CleartextGuard;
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
    let gcs = gcs.with_http_connector(CleartextGuard::of(uri)?);
    let Some(url) = endpoint(uri)? else { return Ok(gcs) };
    // TiCDC's endpoint is that of the JSON API, and we speak the XML one beside it.
    Ok(gcs.with_base_url(base(&url).trim_end_matches("/storage/v1")))
}

/// TiCDC takes the JSON API's `bucketOwnerRead` for the XML one's `bucket-owner-read`.
pub(crate) fn hyphenated(name: &str) -> String {
    let mut hyphenated = String::new();
    for c in name.chars() {
        if c.is_ascii_uppercase() {
            hyphenated.push('-');
        }
        hyphenated.push(c.to_ascii_lowercase());
    }
    hyphenated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acl_is_taken_in_either_spelling() {
        assert_eq!(hyphenated("bucketOwnerRead"), "bucket-owner-read");
        assert_eq!(hyphenated("bucket-owner-read"), "bucket-owner-read");
    }
}
