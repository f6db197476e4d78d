//! Requests to a registry, whose answers are JSON.

use std::fmt::Debug;
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::Value;
use spanfeed_core::{Error, Result, Uri, causes};

const TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_BYTES_MAX: usize = 1 << 20;

pub fn client(url: &Url) -> Result<Client> {
    spanfeed_storage::choose_tls_provider();
    let mut http = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if url.host_str().is_some_and(Uri::is_loopback) {
        // A proxy from the environment would take the credentials off this machine.
        http = http.no_proxy();
    }
    http.build().map_err(|error| Error::invalid(causes(&error)))
}

/// The answer's status, and its body if that is a JSON object.
pub async fn send(
    request: RequestBuilder,
    registry: &(impl Debug + Sync),
) -> Result<(StatusCode, Option<Value>)> {
    let failed = |error: reqwest::Error| {
        Error::unavailable(format!("no answer from {registry:?}: {}", causes(&error.without_url())))
    };
    let mut answer = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while body.len() < ANSWER_BYTES_MAX
        && let Some(chunk) = answer.chunk().await.map_err(failed)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok((answer.status(), serde_json::from_slice::<Value>(&body).ok().filter(Value::is_object)))
}

pub fn is_retryable(status: StatusCode) -> bool {
    status.is_server_error() || [408, 429].contains(&status.as_u16())
}
