//! An HTTP server whose answers a test writes, for services such as STS and the instance's metadata.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::AppendHeaders;
use tokio::task::JoinSet;

use crate::net;

pub struct Mock {
    pub endpoint: String,
    requests: Arc<Mutex<Vec<String>>>,
    _server: JoinSet<()>,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: String,
}

impl Mock {
    /// `reply` is shown a request as `METHOD /path?query`, a line for each header, and the body.
    pub async fn start(reply: impl Fn(&str) -> Reply + Clone + Send + Sync + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let request = describe(&method, &uri, &headers) + &String::from_utf8_lossy(&body);
            let reply = reply(&request);
            seen.lock().unwrap().push(request);
            (StatusCode::from_u16(reply.status).unwrap(), AppendHeaders(reply.headers), reply.body)
        };
        let (endpoint, _server) = net::serve(Router::new().fallback(answer)).await;
        Self { endpoint, requests, _server }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

impl Reply {
    pub fn new(status: u16, body: impl Into<String>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }
}

pub(super) fn describe(method: &Method, uri: &Uri, headers: &HeaderMap) -> String {
    let mut text = format!("{method} {uri}\n");
    for (name, value) in headers {
        text += &format!("{name}: {}\n", value.to_str().unwrap());
    }
    text
}
