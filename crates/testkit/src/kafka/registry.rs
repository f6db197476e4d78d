//! A stand-in for Confluent's schema registry. It refuses every subject that holds `incompatible`.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub struct Registry {
    pub url: String,
    /// Each subject and schema. Ids count from 1.
    schemas: Arc<Mutex<Vec<(String, String)>>>,
    _server: JoinSet<()>,
}

impl Registry {
    pub async fn start() -> Self {
        let schemas = Arc::new(Mutex::new(Vec::new()));
        let kept = schemas.clone();
        let register =
            async move |Path(subject): Path<String>, headers: HeaderMap, body: String| {
                assert_eq!(headers["content-type"], "application/vnd.schemaregistry.v1+json");
                if subject.contains("incompatible") {
                    return (
                        StatusCode::CONFLICT,
                        json!({"error_code": 409, "message": "Schema is incompatible"}).to_string(),
                    );
                }
                let mut schemas = kept.lock().unwrap();
                schemas.push((
                    subject,
                    serde_json::from_str::<Value>(&body).unwrap()["schema"]
                        .as_str()
                        .unwrap()
                        .to_owned(),
                ));
                (StatusCode::OK, json!({"id": schemas.len()}).to_string())
            };
        let kept = schemas.clone();
        let look_up = async move |Path(id): Path<usize>| {
            json!({"schema": kept.lock().unwrap()[id - 1].1}).to_string()
        };
        let router = Router::new()
            .route("/", get(async || "{}"))
            .route("/schemas/ids/{id}", get(look_up))
            .route("/subjects/{subject}/versions", post(register));
        let (url, _server) = crate::net::serve(router).await;
        Self { url, schemas, _server }
    }

    pub fn schemas(&self) -> Vec<(String, String)> {
        self.schemas.lock().unwrap().clone()
    }
}
