//! A Confluent schema registry.

use reqwest::Url;
use serde_json::{Value, json};
use spanfeed_core::{Error, Result, Uri};

use super::http;

pub struct Confluent {
    /// With the user and the password, if there are any.
    url: Url,
    http: reqwest::Client,
}

impl Confluent {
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
        Ok(Self { http: http::client(&url)?, url })
    }

    pub async fn reach(&self) -> Result<()> {
        self.ask(self.http.get(self.url.clone())).await.map(drop)
    }

    /// The header of a record of this schema.
    pub async fn register(&self, subject: &str, schema: &str) -> Result<Vec<u8>> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .expect("an http URL has a path")
            .pop_if_empty()
            .extend(["subjects", subject, "versions"]);
        let request =
            self.http.post(url).header("content-type", "application/vnd.schemaregistry.v1+json");
        let answer = self.ask(request.body(json!({"schema": schema}).to_string())).await?;
        let id = answer["id"].as_u64().and_then(|id| u32::try_from(id).ok());
        let id =
            id.ok_or_else(|| Error::invalid(format!("{self:?} gave subject {subject} no id")))?;
        Ok([&[0][..], &id.to_be_bytes()].concat())
    }

    async fn ask(&self, request: reqwest::RequestBuilder) -> Result<Value> {
        let (status, body) = http::send(request, self).await?;
        let refusal = format!(
            "{self:?} answered {status}: {:.300}",
            body.as_ref().map_or("no JSON object".into(), |it| it["message"].to_string())
        );
        match body {
            Some(body) if status.is_success() => Ok(body),
            _ if http::is_retryable(status) => Err(Error::unavailable(refusal)),
            _ => Err(Error::invalid(refusal)),
        }
    }
}

impl std::fmt::Debug for Confluent {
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
            assert_eq!(Confluent::new(url, allows_cleartext).is_ok(), is_taken, "{url}");
        }
    }
}
