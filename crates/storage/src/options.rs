//! What the services share: how a URI's parameters are read, and how a client is set up.

use std::time::Duration;

use object_store::{Attribute, Attributes, ClientOptions, RetryConfig};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use spanfeed_core::{Result, Uri};

/// No request carries more than a part.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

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
    match parameter(uri, name)? {
        Some(value) if !value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) => {
            Err(uri.error(format_args!("{name} must be printable ASCII")))
        }
        value => Ok(value.map(|value| value.replace(' ', "+"))),
    }
}

/// TiCDC takes `_` for `-`.
pub(crate) fn parameter<'a>(uri: &'a Uri, name: &str) -> Result<Option<&'a str>> {
    match (uri.get(name), uri.get(&name.replace('-', "_"))) {
        (Some(one), Some(other)) if one != other => {
            Err(uri.error(format_args!("{name} is given twice, with different values")))
        }
        (one, other) => Ok(one.or(other)),
    }
}

/// The same for true or false.
pub(crate) fn flag(uri: &Uri, name: &str) -> Result<Option<bool>> {
    parameter(uri, name)?;
    Ok(uri.flag(name)?.or(uri.flag(&name.replace('-', "_"))?))
}

pub(crate) fn storage_class(uri: &Uri, parameter: &str) -> Result<Attributes> {
    Ok(text(uri, parameter)?.map(|class| (Attribute::StorageClass, class)).into_iter().collect())
}

pub(crate) fn with_acl(header: &'static str, acl: &str) -> ClientOptions {
    let value = HeaderValue::from_str(acl).expect("it is printable");
    client_options()
        .with_default_headers(HeaderMap::from_iter([(HeaderName::from_static(header), value)]))
}
