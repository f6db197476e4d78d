//! Finding the region of a bucket.

use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use reqwest::{Method, StatusCode};

use crate::failure::BoxError;
use crate::options::client_options;

pub(super) const DEFAULT_REGION: &str = "us-east-1";
const REGION_HEADER: &str = "x-amz-bucket-region";

/// S3 names the region also when it refuses a request, so this one needs no credentials.
pub(super) async fn look_up_region(url: &str) -> Result<Option<String>, BoxError> {
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = Method::HEAD;
    *request.uri_mut() = reqwest::Url::parse(url)?.as_str().parse()?;
    let client = ReqwestConnector::default().connect(&client_options())?;
    let response = client.execute(request).await?;
    let status = response.status();
    if let Some(region) = response.headers().get(REGION_HEADER) {
        return Ok(region.to_str().ok().filter(|region| is_region(region)).map(str::to_owned));
    }
    let is_busy = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    if is_busy && status != StatusCode::NOT_IMPLEMENTED {
        return Err(format!("cannot look up the bucket's region: {status}").into());
    }
    Ok(None)
}

/// It becomes part of a host's name.
pub(super) fn is_region(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}
