//! A loopback stand-in for an OAuth 2 server, which hands out a broker's tokens.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use serde_json::json;
use tokio::task::JoinSet;

use super::{Broker, PASSWORD};
use crate::net::serve;

/// It takes the client secret [`PASSWORD`].
pub struct Issuer {
    pub url: String,
    /// The form of each request that got a token.
    pub granted: Arc<Mutex<Vec<String>>>,
    _server: JoinSet<()>,
}

impl Issuer {
    pub async fn start(broker: &'static Broker, life_secs: u64) -> Self {
        let granted = Arc::<Mutex<Vec<String>>>::default();
        let forms = granted.clone();
        let describe = async |headers: HeaderMap| {
            let host = headers["host"].to_str().unwrap();
            json!({ "token_endpoint": format!("http://{host}/token") }).to_string()
        };
        let grant = async move |form: String| {
            if !form.split('&').any(|field| field == format!("client_secret={PASSWORD}")) {
                return (
                    StatusCode::UNAUTHORIZED,
                    json!({ "error": "invalid_client" }).to_string(),
                );
            }
            forms.lock().unwrap().push(form);
            (StatusCode::OK, json!({ "access_token": broker.token(life_secs).await }).to_string())
        };
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(describe))
            .route("/token", post(grant));
        let (url, _server) = serve(routes).await;
        Self { url, granted, _server }
    }
}
