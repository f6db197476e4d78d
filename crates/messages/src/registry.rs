//! A Confluent schema registry.

use std::fmt::Display;
use std::time::Duration;

use reqwest::Url;
use serde_json::{Value, json};
use spanfeed_core::{Backoff, Error, Result, Uri, causes, retry};

const TIMEOUT: Duration = Duration::from_secs(5);
const BACKOFF: Backoff = Backoff::from_millis(100, 30_000);
const ANSWER_BYTES_MAX: usize = 1 << 20;

pub struct Registry {
    /// With the user and the password, if there are any.
    url: Url,
    http: reqwest::Client,
}

impl Registry {
    pub fn new(url: &str, allows_cleartext: bool) -> Result<Self> {
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::invalid("schema-registry must be an http or https URL"))?;
        let is_local = url.host_str().is_some_and(Uri::is_loopback);
        let has_login = !url.username().is_empty() || url.password().is_some();
        if has_login && url.scheme() == "http" && !is_local && !allows_cleartext {
            return Err(Error::invalid(
                "the schema registry's password would cross the network in clear; use an https URL, \
                 or add allow-cleartext-secrets=true to the sink URI",
            ));
        }
        spanfeed_storage::choose_tls_provider();
        let mut http =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if is_local {
            // A proxy from the environment would take the password off this machine.
            http = http.no_proxy();
        }
        Ok(Self { url, http: http.build().map_err(|error| Error::invalid(causes(&error)))? })
    }

    pub async fn reach(&self) -> Result<()> {
        self.ask(self.http.get(self.url.clone())).await.map(drop)
    }

    /// The ids of a table's key schema and value schema. It waits for a registry that is away.
    pub async fn register_table(&self, stem: &str, [key, value]: &[String; 2]) -> Result<[u32; 2]> {
        let key_id = self.register(&format!("{stem}-key"), key).await?;
        let value_id = self.register(&format!("{stem}-value"), value).await?;
        Ok([key_id, value_id])
    }

    async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .expect("an http URL has a path")
            .pop_if_empty()
            .extend(["subjects", subject, "versions"]);
        let attempt = || {
            let request = self
                .http
                .post(url.clone())
                .header("content-type", "application/vnd.schemaregistry.v1+json");
            self.ask(request.body(json!({"schema": schema}).to_string()))
        };
        let warn = |error: &Error| tracing::warn!(%error, "trying again");
        let answer = retry(BACKOFF, Duration::MAX, attempt, warn).await?;
        let id = answer["id"].as_u64().and_then(|id| id.try_into().ok());
        id.ok_or_else(|| Error::invalid(format!("{self:?} gave subject {subject} no id")))
    }

    async fn ask(&self, request: reqwest::RequestBuilder) -> Result<Value> {
        let failed = |error: reqwest::Error| {
            Error::unavailable(format!("no answer from {self:?}: {}", causes(&error.without_url())))
        };
        let mut answer = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while body.len() < ANSWER_BYTES_MAX
            && let Some(chunk) = answer.chunk().await.map_err(failed)?
        {
            body.extend_from_slice(&chunk);
        }
        let status = answer.status();
        let body = serde_json::from_slice::<Value>(&body).ok().filter(Value::is_object);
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

/// What the subjects of a topic's keys and values begin with.
pub fn subject_stem(topic: &str) -> String {
    topic.replace('.', "_")
}

/// A registry takes each schema of a subject for the next version of one table.
pub fn shared_subject(stem: &str, first: impl Display, second: impl Display) -> Error {
    Error::invalid(format!(
        "tables {first} and {second} would share the Avro subject {stem}-value; give each a topic of \
         its own in sink.dispatchers, as with topic = \"{{schema}}_{{table}}\""
    ))
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the schema registry at {}", self.url.origin().ascii_serialization())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_needs_tls_or_loopback_or_consent() {
        for (url, allows_cleartext, is_taken) in [
            ("http://ada:hunter2@registry.invalid", false, false),
            ("http://ada:hunter2@registry.invalid", true, true),
            ("https://ada:hunter2@registry.invalid", false, true),
            ("http://ada:hunter2@[::1]", false, true),
            ("http://registry.invalid", false, true),
        ] {
            assert_eq!(Registry::new(url, allows_cleartext).is_ok(), is_taken, "{url}");
        }
    }
}
