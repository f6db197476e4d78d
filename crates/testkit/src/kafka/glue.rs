//! A stand-in for AWS Glue's schema registry. It has one registry, and does not check signatures.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub struct Glue {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: JoinSet<()>,
}

#[derive(Default)]
struct State {
    /// Each version's schema name and definition. Ids count from 1.
    versions: Vec<(String, String)>,
    /// The `authorization` and `x-amz-security-token` headers of the last request.
    login: [String; 2],
}

impl Glue {
    pub const REGISTRY: &str = "changes";

    pub async fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let kept = state.clone();
        let answer = async move |headers: HeaderMap, body: String| {
            assert_eq!(headers["content-type"], "application/x-amz-json-1.1");
            let header = |name| headers.get(name).map_or("", |it| it.to_str().unwrap()).to_owned();
            let mut state = kept.lock().unwrap();
            state.login = ["authorization", "x-amz-security-token"].map(header);
            match state.answer(&header("x-amz-target"), &serde_json::from_str(&body).unwrap()) {
                Ok(answer) => (StatusCode::OK, answer.to_string()),
                Err(kind) => (StatusCode::BAD_REQUEST, json!({"__type": kind}).to_string()),
            }
        };
        let (url, _server) = crate::net::serve(Router::new().fallback(answer)).await;
        Self { url, state, _server }
    }

    /// Each one's schema name and definition. Ids count from 1.
    pub fn versions(&self) -> Vec<(String, String)> {
        self.state.lock().unwrap().versions.clone()
    }

    /// The signature and the session token of the last request.
    pub fn login(&self) -> [String; 2] {
        self.state.lock().unwrap().login.clone()
    }
}

impl State {
    fn answer(&mut self, target: &str, request: &Value) -> Result<Value, &'static str> {
        const NOT_FOUND: &str = "EntityNotFoundException";
        let ids = request.get("SchemaId").unwrap_or(&request["RegistryId"]);
        if ids["RegistryName"] != Glue::REGISTRY {
            return Err(NOT_FOUND);
        }
        let name = ids.get("SchemaName").unwrap_or(&request["SchemaName"]);
        let exists = self.versions.iter().any(|(known, _)| name == known);
        let mut add = || self.id_of(name, &request["SchemaDefinition"]);
        match target {
            "AWSGlue.GetRegistry" => Ok(json!({"Status": "AVAILABLE"})),
            "AWSGlue.CreateSchema" if exists => Err("AlreadyExistsException"),
            "AWSGlue.CreateSchema" => {
                assert_eq!([&request["DataFormat"], &request["Compatibility"]], ["AVRO", "NONE"]);
                Ok(json!({"SchemaVersionId": add(), "SchemaVersionStatus": "AVAILABLE"}))
            }
            "AWSGlue.RegisterSchemaVersion" if !exists => Err(NOT_FOUND),
            "AWSGlue.RegisterSchemaVersion" => {
                Ok(json!({"SchemaVersionId": add(), "Status": "AVAILABLE"}))
            }
            _ => Err("UnknownOperationException"),
        }
    }

    fn id_of(&mut self, name: &Value, definition: &Value) -> String {
        let version = (name.as_str().unwrap().to_owned(), definition.as_str().unwrap().to_owned());
        if !self.versions.contains(&version) {
            self.versions.push(version.clone());
        }
        let number = 1 + self.versions.iter().position(|known| *known == version).unwrap();
        format!("00000000-0000-0000-0000-{number:012x}")
    }
}
