//! A loopback stand-in for the token server of OAUTHBEARER.

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use serde_json::json;
use tokio::task::JoinSet;

use super::{PASSWORD, USER};
use crate::net::serve;

/// An OAuth 2 server that gives [`USER`] unsigned tokens, which the broker accepts until they expire.
pub struct TokenServer {
    pub url: String,
    /// The form of each request that got a token.
    pub granted: Arc<Mutex<Vec<String>>>,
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
            let answer =
                json!({ "access_token": unsigned_token(life_secs), "expires_in": life_secs });
            (StatusCode::OK, answer.to_string())
        };
        let (url, _server) = serve(Router::new().fallback(grant)).await;
        Self { url, granted, _server }
    }
}

/// For [`USER`].
pub(super) fn unsigned_token(life_secs: u64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let parts =
        [json!({ "alg": "none" }), json!({ "sub": USER, "iat": now, "exp": now + 1 + life_secs })];
    let [header, claims] =
        parts.map(|part| base64_simd::URL_SAFE_NO_PAD.encode_to_string(part.to_string()));
    format!("{header}.{claims}.")
}
