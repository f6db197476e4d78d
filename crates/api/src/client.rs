//! Requests to a node, from the CLI or from a node that forwards them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Request, Response, header};
use serde::Serialize;
use spanfeed_core::{Error, Result, causes};

use crate::access::{Credentials, REQUEST_TIMEOUT, Token};
use crate::reload::Reloading;
use crate::{Failure, Login, json, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Leaves a node the time to say that it cut the request off.
const ANSWER_TIMEOUT: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(2));
const ANSWER_BYTES_MAX: usize = 64 << 20;

/// Headers that speak of one connection, or of a browser that the first node has judged already.
const NOT_PASSED_ON: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "origin",
    "sec-fetch-site",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Uses the certificates and the token that their files hold at the time of each request.
#[derive(Clone)]
pub struct Client {
    scheme: &'static str,
    http: Arc<Reloading<reqwest::Client>>,
    token: Option<Token>,
    login: Option<Login>,
}

impl Client {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let http = Reloading::new(credentials.pem_files()?, |files| {
            let builder = reqwest::Client::builder()
                .tls_backend_preconfigured(tls::client(files)?)
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(ANSWER_TIMEOUT)
                // The token goes to the node that was named, and to nobody else.
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                // Requests are rare, and a command must not fail on a connection that went stale.
                .pool_max_idle_per_host(0);
            builder.build().map_err(|error| Error::invalid(causes(&error)))
        })?;
        let scheme = if credentials.ca.is_some() { "https" } else { "http" };
        let login = credentials.login.clone();
        Ok(Self { scheme, http: Arc::new(http), token: credentials.token()?, login })
    }

    /// Whether a node answers at `host:port`, even if only to refuse us.
    pub async fn reach(&self, address: &str) -> Result<()> {
        let request = Request::get("/api/v1/status").body(Bytes::new());
        self.send(address, request.expect("the path is a constant")).await.map(drop)
    }

    /// Posts JSON to a route that has no reply but its status.
    pub async fn post(
        &self,
        address: &str,
        path: &str,
        body: &impl Serialize,
    ) -> Result<(), Failure> {
        self.call(address, "POST", path, body).await.map(drop)
    }

    /// Sends JSON, and returns the reply's. That is null if there is none.
    pub async fn call(
        &self,
        address: &str,
        method: &str,
        path: &str,
        body: &impl Serialize,
    ) -> Result<serde_json::Value, Failure> {
        let body = if method == "GET" { String::new() } else { json::text(0, body) };
        let request = Request::builder().method(method).uri(path).body(body.into());
        let answer = self.send(address, request.map_err(Failure::parameter)?).await;
        let answer = answer.map_err(|error| Failure::internal("", error))?;
        match (answer.status(), serde_json::from_slice(answer.body())) {
            (status, _) if status.is_success() => {
                Ok(serde_json::from_slice(answer.body()).unwrap_or_default())
            }
            (status, Ok(reply)) => Err(Failure::from_reply(status, reply)),
            (status, Err(_)) => {
                Err(Failure::internal("", format!("node {address} answered {status}")))
            }
        }
    }

    /// Sends `request`, of whose URI only the path and query count, to the node at `host:port`.
    /// Any status is an answer; an error means that none came.
    pub async fn send(&self, address: &str, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let failed =
            |why: String| Error::unavailable(format!("no answer from node {address}: {why}"));
        let (mut head, body) = request.into_parts();
        strip(&mut head.headers);
        if let Some(token) = &self.token {
            head.headers.insert(header::AUTHORIZATION, token.header());
        } else if let Some(login) = &self.login {
            head.headers.insert(header::AUTHORIZATION, login.header());
        }
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let request =
            self.http.get().request(head.method, format!("{}://{address}{path}", self.scheme));
        let sent = request.headers(head.headers).body(body).send().await;
        let mut answer = sent.map_err(|error| failed(causes(&error.without_url())))?;

        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(|error| failed(causes(&error)))? {
            body.extend_from_slice(&chunk);
            if body.len() > ANSWER_BYTES_MAX {
                return Err(failed("it sent more than 64 MiB".into()));
            }
        }
        let mut response = Response::new(Bytes::from(body));
        *response.status_mut() = answer.status();
        *response.headers_mut() = std::mem::take(answer.headers_mut());
        strip(response.headers_mut());
        Ok(response)
    }
}

fn strip(headers: &mut HeaderMap) {
    for name in NOT_PASSED_ON {
        headers.remove(name);
    }
}
