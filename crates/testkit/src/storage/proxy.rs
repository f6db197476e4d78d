//! Passes requests on to a storage server, records them, and spoils those that a test picks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Minio, minio, mock};
use crate::{http, net};

const DELAY: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The server never sees the request.
    Fail,
    Slow,
    /// The server does it, and the client gets an error.
    LoseReply,
    /// The server gets it twice, and the client gets the second answer.
    Repeat,
    /// The client gets an error, and the server gets the request later.
    Late,
}

/// Decides on a request, which it is shown as `METHOD /path?query`.
type Rule = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

pub struct Proxy {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
    _server: JoinSet<()>,
}

struct State {
    rule: Rule,
    requests: Vec<(String, Option<Fault>)>,
    /// Each request with its headers.
    heads: Vec<String>,
    refusal: Option<(StatusCode, &'static str)>,
}

impl Fault {
    pub const ALL: [Self; 5] = [Self::Fail, Self::Slow, Self::LoseReply, Self::Repeat, Self::Late];
}

impl Proxy {
    pub async fn start(server: &Minio) -> Self {
        Self::before(&server.endpoint).await
    }

    pub async fn before(endpoint: &str) -> Self {
        let state = State {
            rule: Box::new(|_| None),
            requests: Vec::new(),
            heads: Vec::new(),
            refusal: None,
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let upstream = endpoint.to_owned();
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            if let Some(refusal) = amazons_refusal(&uri, &headers) {
                return refusal.into_response();
            }
            if let Some(refusal) = shared.lock().unwrap().refusal {
                return refusal.into_response();
            }
            shared.lock().unwrap().heads.push(mock::describe(&method, &uri, &headers));
            let fault = shared.lock().unwrap().decide(format!("{method} {uri}"));
            // The Host header goes along unchanged, since it is signed.
            let request =
                http().request(method, format!("{upstream}{uri}")).headers(headers).body(body);
            let again = request.try_clone().unwrap();
            let refusal = StatusCode::SERVICE_UNAVAILABLE;
            match fault {
                Some(Fault::Slow) => sleep(DELAY).await,
                Some(Fault::LoseReply | Fault::Repeat) => drop(again.send().await),
                Some(Fault::Late) => drop(tokio::spawn(async {
                    sleep(DELAY).await;
                    again.send().await
                })),
                Some(Fault::Fail) | None => {}
            }
            if matches!(fault, Some(Fault::Fail | Fault::LoseReply | Fault::Late)) {
                return refusal.into_response();
            }
            let Ok(response) = request.send().await else { return refusal.into_response() };
            let status = response.status();
            let mut headers = response.headers().clone();
            headers.remove("transfer-encoding");
            response
                .bytes()
                .await
                .map(|body| (status, headers, body))
                .map_err(|_| refusal)
                .into_response()
        };
        let (endpoint, _server) =
            net::serve(Router::new().fallback(answer).layer(DefaultBodyLimit::disable())).await;
        Self { endpoint, state, _server }
    }

    pub fn uri(&self, folder: &str) -> String {
        minio::uri(&self.endpoint, folder)
    }

    pub fn set(&self, rule: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        self.state.lock().unwrap().rule = Box::new(rule);
    }

    /// Gives this answer to every later request.
    pub fn refuse_all(&self, status: u16, body: &'static str) {
        self.state.lock().unwrap().refusal = Some((StatusCode::from_u16(status).unwrap(), body));
    }

    /// Whether the line and the headers of some request hold all of `words`.
    pub fn has_seen(&self, words: &[&str]) -> bool {
        let heads = &self.state.lock().unwrap().heads;
        heads.iter().any(|head| words.iter().all(|word| head.contains(word)))
    }

    /// Every request so far, and what was done to it.
    pub fn requests(&self) -> Vec<(String, Option<Fault>)> {
        self.state.lock().unwrap().requests.clone()
    }
}

/// Amazon's S3 is stricter about headers than MinIO.
fn amazons_refusal(uri: &Uri, headers: &HeaderMap) -> Option<StatusCode> {
    let authorization = headers.get("authorization")?.to_str().unwrap();
    let mut names = headers.keys().map(|name| name.as_str());
    if names.any(|name| name.starts_with("x-amz-") && !authorization.contains(name)) {
        return Some(StatusCode::FORBIDDEN);
    }
    let is_part = uri.query()?.contains("partNumber");
    (is_part && headers.contains_key("x-amz-acl")).then_some(StatusCode::BAD_REQUEST)
}

impl State {
    fn decide(&mut self, request: String) -> Option<Fault> {
        let fault = (self.rule)(&request);
        self.requests.push((request, fault));
        fault
    }
}
