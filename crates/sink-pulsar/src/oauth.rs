//! Tokens from an OAuth 2 server's client-credentials grant.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;
use spanfeed_core::{Error, Result, Uri, causes, excerpt};

use crate::config::OAuth2Config;
use crate::login::read_credentials;

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES_MAX: usize = 1 << 20;

pub struct OAuth2 {
    issuer: Url,
    audience: String,
    scope: String,
    client_id: String,
    key: KeySource,
    allows_cleartext: bool,
}

enum KeySource {
    File(PathBuf),
    Inline(String),
}

/// The file that Pulsar's clients call a private key.
#[derive(Deserialize)]
struct Key {
    client_id: Option<String>,
    client_secret: String,
}

impl OAuth2 {
    pub fn read(config: &OAuth2Config, allows_cleartext: bool) -> Result<Self> {
        let OAuth2Config { issuer_url, audience, private_key, client_id, scope } = config;
        if [issuer_url, audience, private_key, client_id].iter().any(|it| it.trim().is_empty()) {
            return Err(Error::invalid(
                "OAuth2 needs oauth2-issuer-url, oauth2-audience, oauth2-private-key and \
                 oauth2-client-id",
            ));
        }
        let private_key = private_key.trim();
        // A server keeps feeds out of its secrets by their paths, and would not see this one.
        if private_key.starts_with("file:") {
            return Err(Error::invalid("write oauth2-private-key as a path, without file://"));
        }
        let key = match private_key.strip_prefix("data://") {
            Some(json) => KeySource::Inline(json.into()),
            // An error would show it as a file's name.
            None if private_key.starts_with('{') || private_key.starts_with("data:") => {
                return Err(Error::invalid(
                    "oauth2-private-key must be a path, or data:// and then the key's JSON",
                ));
            }
            None => KeySource::File(private_key.into()),
        };
        Ok(Self {
            issuer: checked_url("oauth2-issuer-url", issuer_url, allows_cleartext)?,
            audience: audience.clone(),
            scope: scope.clone(),
            client_id: client_id.clone(),
            key,
            allows_cleartext,
        })
    }

    pub fn check_key_file(&self) -> Result<()> {
        self.key().map(drop)
    }

    pub async fn token(&self) -> Result<String> {
        let key = self.key()?;
        let endpoint = self.token_endpoint().await?;
        let mut fields = vec![
            ("grant_type", "client_credentials"),
            ("client_id", key.client_id.as_ref().unwrap_or(&self.client_id)),
            ("client_secret", &key.client_secret),
            ("audience", &self.audience),
            ("scope", &self.scope),
        ];
        fields.retain(|(_, value)| !value.is_empty());
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = http_client(&endpoint)?.post(endpoint).body(form);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        ask(request, "access_token").await
    }

    async fn token_endpoint(&self) -> Result<Url> {
        let issuer = self.issuer.as_str().trim_end_matches('/');
        let request =
            http_client(&self.issuer)?.get(format!("{issuer}/.well-known/openid-configuration"));
        let endpoint = ask(request, "token_endpoint").await?;
        checked_url("the issuer's token_endpoint", &endpoint, self.allows_cleartext)
    }

    fn key(&self) -> Result<Key> {
        let json = match &self.key {
            KeySource::File(path) => read_credentials(path)?,
            KeySource::Inline(json) => json.clone().into(),
        };
        // The parser's error could repeat the secret.
        serde_json::from_slice(&json)
            .map_err(|_| Error::invalid("oauth2-private-key must hold JSON with a client_secret"))
    }
}

fn checked_url(name: &str, text: &str, allows_cleartext: bool) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Error::invalid(format!("{name} must be an http or https URL")))?;
    if url.scheme() == "http" && !is_loopback(&url) && !allows_cleartext {
        return Err(Error::invalid(format!(
            "{name} would expose the client's secret. Use https, or add allow-cleartext-secrets=true"
        )));
    }
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(Uri::is_loopback)
}

fn http_client(url: &Url) -> Result<reqwest::Client> {
    spanfeed_storage::choose_tls_provider();
    let mut builder =
        reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if is_loopback(url) {
        // A proxy from the environment would take the secret off this machine.
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| Error::invalid(causes(&error)))
}

/// One text field of a JSON answer.
async fn ask(request: RequestBuilder, field: &str) -> Result<String> {
    let failed = |error: reqwest::Error| Error::unavailable(causes(&error.without_url()));
    let mut response = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > ANSWER_BYTES_MAX {
            return Err(Error::invalid("the server's answer is over 1 MiB"));
        }
    }
    let status = response.status();
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if status.is_success()
        && let Some(text) = answer[field].as_str()
    {
        return Ok(text.into());
    }
    let why = match answer["error"].as_str() {
        Some(error) => format!("the server answered {status}: {}", excerpt(error)),
        None => format!("the server answered {status}, with no {field}"),
    };
    let is_retryable = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    Err(if is_retryable { Error::unavailable(why) } else { Error::invalid(why) })
}
