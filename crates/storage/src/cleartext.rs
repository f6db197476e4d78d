//! Keeps secrets out of plain HTTP, wherever the endpoint and the credentials came from.
//!
//! A signature gives nothing away, so plain HTTP stays open to S3's keys and Azure's account key.

use futures::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use reqwest::header::AUTHORIZATION;
use spanfeed_core::{Result, Uri};

const SECRET_HEADERS: [(&str, &str); 3] = [
    ("x-amz-security-token", "a session token"),
    ("x-amz-server-side-encryption-customer-key", "an encryption key"),
    ("x-ms-encryption-key", "an encryption key"),
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct CleartextGuard {
    allows_cleartext: bool,
}

/// The error for a request that was not sent, with the kind of secret that it held.
#[derive(Debug)]
pub(crate) struct CleartextSecretError(&'static str);

#[derive(Debug)]
struct GuardedClient(HttpClient);

impl CleartextGuard {
    pub fn of(uri: &Uri) -> Result<Self> {
        Ok(Self { allows_cleartext: uri.allows_cleartext_secrets()? })
    }
}

impl HttpConnector for CleartextGuard {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(if self.allows_cleartext { client } else { HttpClient::new(GuardedClient(client)) })
    }
}

impl HttpService for GuardedClient {
    fn call<'client: 'call, 'call>(
        &'client self,
        request: HttpRequest,
    ) -> BoxFuture<'call, Result<HttpResponse, HttpError>> {
        Box::pin(async move {
            match exposed_secret(&request) {
                Some(kind) => {
                    Err(HttpError::new(HttpErrorKind::Unknown, CleartextSecretError(kind)))
                }
                None => self.0.execute(request).await,
            }
        })
    }
}

fn exposed_secret(request: &HttpRequest) -> Option<&'static str> {
    let url = request.uri();
    if url.scheme_str() == Some("https") || url.host().is_some_and(Uri::is_loopback) {
        return None;
    }
    let headers = request.headers();
    if headers.get(AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"Bearer ")) {
        return Some("an access token");
    }
    if url.query().unwrap_or_default().split('&').any(|pair| pair.starts_with("sig=")) {
        return Some("a SAS token");
    }
    SECRET_HEADERS.into_iter().find(|(name, _)| headers.contains_key(*name)).map(|(_, kind)| kind)
}

impl std::fmt::Display for CleartextSecretError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} would cross the network in clear; use an https endpoint, or add \
             allow-cleartext-secrets=true to the storage URI",
            self.0
        )
    }
}

impl std::error::Error for CleartextSecretError {}
