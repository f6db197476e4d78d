//! A Confluent schema registry.

use std::time::Duration;

use reqwest::Url;
use serde_json::{Value, json};
use spanfeed_core::{Backoff, Error, ErrorKind, Result, causes};

const TIMEOUT: Duration = Duration::from_secs(5);
const BACKOFF: Backoff = Backoff::from_millis(100, 30_000);
const ANSWER_BYTES_MAX: usize = 1 << 20;

#[derive(Clone)]
pub struct Registry {
    /// With the user and the password, if there are any.
    url: Url,
    http: reqwest::Client,
}

impl Registry {
    pub fn new(url: &str) -> Result<Self> {
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::invalid("schema-registry must be an http or https URL"))?;
        spanfeed_storage::choose_tls_provider();
        let http = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build();
        Ok(Self { url, http: http.map_err(|error| Error::invalid(causes(&error)))? })
    }

    pub async fn reach(&self) -> Result<()> {
        self.ask(self.http.get(self.url.clone())).await.map(drop)
    }

    /// The schema's id. It waits for a registry that is away.
    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let (mut url, mut failures) = (self.url.clone(), 0);
        url.path_segments_mut()
            .expect("an http URL has a path")
            .pop_if_empty()
            .extend(["subjects", subject, "versions"]);
        loop {
            let request = self
                .http
                .post(url.clone())
                .header("content-type", "application/vnd.schemaregistry.v1+json");
            match self.ask(request.body(json!({"schema": schema}).to_string())).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    tracing::warn!(%error, "trying again")
                }
                answer => {
                    let id = answer?["id"].as_u64().and_then(|id| id.try_into().ok());
                    return id.ok_or_else(|| {
                        Error::invalid(format!("{self:?} gave subject {subject} no id"))
                    });
                }
            }
            tokio::time::sleep(BACKOFF.delay(failures, fastrand::u64(..))).await;
            failures += 1;
        }
    }

    async fn ask(&self, request: reqwest::RequestBuilder) -> Result<Value> {
        let failed = |error: reqwest::Error| {
            Error::unavailable(format!("no answer from {self:?}: {}", causes(&error.without_url())))
        };
        let (mut answer, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        while body.len() < ANSWER_BYTES_MAX
            && let Some(chunk) = answer.chunk().await.map_err(failed)?
        {
            body.extend_from_slice(&chunk);
        }
        let (status, body) =
            (answer.status(), serde_json::from_slice::<Value>(&body).ok().filter(Value::is_object));
        let refusal = format!(
            "{self:?} answered {status}: {:.300}",
            body.as_ref().map_or("no JSON object".into(), |it| it["message"].to_string())
        );
        match body {
            Some(body) if status.is_success() => Ok(body),
            _ if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                Err(Error::unavailable(refusal))
            }
            _ => Err(Error::invalid(refusal)),
        }
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the schema registry at {}", self.url.origin().ascii_serialization())
    }
}
