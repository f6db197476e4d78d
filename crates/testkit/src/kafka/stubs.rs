//! Loopback stand-ins for the two other services that the Kafka sink calls.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{PASSWORD, USER};

/// An OAuth 2 server that gives [`USER`] unsigned tokens, which the broker accepts until they expire.
pub struct TokenServer {
    pub url: String,
    /// The form of each request that got a token.
    pub granted: Arc<Mutex<Vec<String>>>,
    _server: JoinSet<()>,
}

/// S3's put, get and delete, for the access key [`USER`].
pub struct S3 {
    pub endpoint: String,
    /// By `/bucket/name`.
    pub objects: Arc<Mutex<BTreeMap<String, Bytes>>>,
    _server: JoinSet<()>,
}

impl TokenServer {
    pub async fn start(life_secs: u64) -> Self {
        let granted = Arc::<Mutex<Vec<String>>>::default();
        let forms = granted.clone();
        let grant = async move |headers: HeaderMap, form: String| {
            let expected = base64_simd::STANDARD.encode_to_string(format!("{USER}:{PASSWORD}"));
            if headers
                .get("authorization")
                .is_none_or(|given| *given != format!("Basic {expected}"))
            {
                return (
                    StatusCode::UNAUTHORIZED,
                    json!({ "error": "invalid_client" }).to_string(),
                );
            }
            forms.lock().unwrap().push(form);
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
            let parts = [
                json!({ "alg": "none" }),
                json!({ "sub": USER, "iat": now, "exp": now + 1 + life_secs }),
            ];
            let [header, claims] =
                parts.map(|part| base64_simd::URL_SAFE_NO_PAD.encode_to_string(part.to_string()));
            let answer =
                json!({ "access_token": format!("{header}.{claims}."), "expires_in": life_secs });
            (StatusCode::OK, answer.to_string())
        };
        let (url, _server) = serve(Router::new().fallback(grant)).await;
        Self { url, granted, _server }
    }
}

impl S3 {
    pub async fn start() -> Self {
        let objects = Arc::<Mutex<BTreeMap<String, Bytes>>>::default();
        let shared = objects.clone();
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let signature = headers.get("authorization").and_then(|header| header.to_str().ok());
            if !signature
                .is_some_and(|signature| signature.contains(&format!("Credential={USER}/")))
            {
                return (StatusCode::FORBIDDEN, "InvalidAccessKeyId").into_response();
            }
            let mut objects = shared.lock().unwrap();
            let content = match method {
                Method::PUT => {
                    objects.insert(uri.path().to_owned(), body).and(None).or(Some(Bytes::new()))
                }
                Method::DELETE => objects.remove(uri.path()).map(|_| Bytes::new()),
                _ => objects.get(uri.path()).cloned(),
            };
            let headers = [("etag", "\"1\""), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")];
            content.map(|content| (headers, content)).ok_or(StatusCode::NOT_FOUND).into_response()
        };
        let (endpoint, _server) =
            serve(Router::new().fallback(answer).layer(DefaultBodyLimit::disable())).await;
        Self { endpoint, objects, _server }
    }
}

async fn serve(router: Router) -> (String, JoinSet<()>) {
    let (listener, mut server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), JoinSet::new());
    let url = format!("http://{}", listener.local_addr().unwrap());
    server.spawn(async { axum::serve(listener, router).await.unwrap() });
    (url, server)
}
