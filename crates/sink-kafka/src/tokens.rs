//! Tokens for SASL OAUTHBEARER.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rdkafka::client::OAuthToken;
use spanfeed_core::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::config::{KafkaConfig, word};
use crate::msk::MskSigner;
use crate::oauth::TokenServer;

/// Fetches tokens, and shares each among the clients of one cluster.
pub struct Tokens {
    source: Source,
    runtime: Handle,
    /// With when it was asked for.
    last: Mutex<Option<(Token, SystemTime)>>,
}

pub struct Token {
    pub text: String,
    pub principal: String,
    pub life: Duration,
}

enum Source {
    Server(TokenServer),
    Msk(MskSigner),
}

impl Tokens {
    pub fn new(settings: &KafkaConfig) -> Result<Self> {
        let provider = word(&settings.oauth_provider).map(|name| name.replace('-', "_"));
        let source = match provider.as_deref() {
            None => Source::Server(TokenServer::new(settings)?),
            Some("aws_msk_iam") => Source::Msk(MskSigner::new(&settings.aws_msk_iam)?),
            Some(_) => return Err(Error::invalid("sasl-oauth-provider must be AWS_MSK_IAM")),
        };
        Ok(Self { source, runtime: Handle::current(), last: Mutex::default() })
    }

    /// A token with at least half of its life left.
    pub async fn get(&self) -> Result<OAuthToken> {
        let mut last = self.last.lock().await;
        let now = SystemTime::now();
        let current = match last.take().filter(|(token, since)| now < *since + token.life / 2) {
            Some(current) => current,
            None => {
                let token = match &self.source {
                    Source::Server(server) => server.fetch().await,
                    Source::Msk(signer) => signer.token(now).await,
                };
                (token.map_err(|error| error.context("cannot get an OAuth token"))?, now)
            }
        };
        let (token, since) = last.insert(current);
        let expires_at = (*since + token.life).duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(OAuthToken {
            token: token.text.clone(),
            principal_name: token.principal.clone(),
            lifetime_ms: expires_at.as_millis() as i64,
        })
    }

    /// The same, for a thread that may block.
    pub fn wait(self: &Arc<Self>) -> Result<OAuthToken> {
        let tokens = self.clone();
        let (answer, answered) = std::sync::mpsc::channel();
        self.runtime.spawn(async move { drop(answer.send(tokens.get().await)) });
        answered.recv().map_err(|_| Error::unavailable("the process is stopping"))?
    }
}
