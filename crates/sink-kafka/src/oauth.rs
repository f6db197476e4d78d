//! Tokens from an OAuth 2 server's client-credentials grant.

use std::time::Duration;

use serde::Deserialize;
use spanfeed_core::{Error, Result, Uri, causes};

use crate::config::{KafkaConfig, given};
use crate::tokens::Token;

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES_MAX: usize = 1 << 20;

pub struct TokenServer {
    http: reqwest::Client,
    url: reqwest::Url,
    client_id: String,
    secret: String,
    form: Vec<(&'static str, String)>,
}

#[derive(Default, Deserialize)]
struct Answer {
    access_token: Option<String>,
    /// Seconds. Some servers send them as a string.
    #[serde(default)]
    expires_in: serde_json::Value,
    error: Option<String>,
}

impl TokenServer {
    pub fn new(settings: &KafkaConfig) -> Result<Self> {
        let (Some(client_id), Some(secret), Some(url)) = (
            given(&settings.oauth_client_id),
            &settings.oauth_client_secret,
            &settings.oauth_token_url,
        ) else {
            return Err(Error::invalid(
                "oauthbearer needs sasl-oauth-client-id, sasl-oauth-client-secret and sasl-oauth-token-url",
            ));
        };
        // A URI's query turns a plus into a space.
        let secret = base64_simd::STANDARD.decode_to_vec(secret.0.replace(' ', "+")).ok();
        let secret = secret.and_then(|bytes| String::from_utf8(bytes).ok());
        let url = reqwest::Url::parse(&url.0)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::invalid("sasl-oauth-token-url must be an http or https URL"))?;
        let is_loopback = url.host_str().is_some_and(Uri::is_loopback);
        if url.scheme() == "http" && !is_loopback && settings.allow_cleartext_secrets != Some(true)
        {
            return Err(Error::invalid(
                "sasl-oauth-token-url would get the client's secret in clear. Use https, or add \
                 allow-cleartext-secrets=true",
            ));
        }
        let grant_type = given(&settings.oauth_grant_type).unwrap_or("client_credentials");
        let mut form = vec![("grant_type", grant_type.to_owned())];
        form.extend(settings.oauth_scopes.iter().map(|scopes| ("scope", scopes.join(" "))));
        form.extend(
            given(&settings.oauth_audience).map(|audience| ("audience", audience.to_owned())),
        );
        form.retain(|(_, value)| !value.is_empty());
        spanfeed_storage::choose_tls_provider();
        let mut http =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if is_loopback {
            // A proxy from the environment would take the secret off this machine.
            http = http.no_proxy();
        }
        Ok(Self {
            url,
            secret: secret.ok_or_else(|| {
                Error::invalid("sasl-oauth-client-secret must be text, written in base64")
            })?,
            http: http.build().map_err(|error| Error::invalid(causes(&error)))?,
            client_id: client_id.to_owned(),
            form,
        })
    }

    pub async fn fetch(&self) -> Result<Token> {
        // Servers must take credentials in the header, but some take them only in the form.
        let (mut status, mut answer) = self.ask(true).await?;
        if status.is_client_error() {
            (status, answer) = self.ask(false).await?;
        }
        let (true, Some(text)) = (status.is_success(), answer.access_token) else {
            let error = answer.error.unwrap_or_else(|| "no access_token".into());
            let why =
                format!("the server answered {status}: {:.80}", error.escape_debug().to_string());
            return Err(if status.is_server_error() {
                Error::unavailable(why)
            } else {
                Error::invalid(why)
            });
        };
        let seconds =
            answer.expires_in.as_u64().or_else(|| answer.expires_in.as_str()?.parse().ok());
        let life = Duration::from_secs(seconds.unwrap_or(300).clamp(1, 86_400));
        Ok(Token { text, principal: self.client_id.clone(), life })
    }

    async fn ask(&self, in_header: bool) -> Result<(reqwest::StatusCode, Answer)> {
        let escaped =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let mut request = self.http.post(self.url.clone());
        let mut form = self.form.clone();
        if in_header {
            request = request.basic_auth(escaped(&self.client_id), Some(escaped(&self.secret)));
        } else {
            form.extend([
                ("client_id", self.client_id.clone()),
                ("client_secret", self.secret.clone()),
            ]);
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request =
            request.header("content-type", "application/x-www-form-urlencoded").body(form);
        let failed = |error: reqwest::Error| Error::unavailable(causes(&error.without_url()));
        let mut response = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > ANSWER_BYTES_MAX {
                return Err(Error::invalid("the server's answer is over 1 MiB"));
            }
        }
        Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
    }
}
