//! What a client hears back: its log, its errors and its need of tokens.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, TopicPartitionList};
use spanfeed_core::{Error, Result, Uri};

use crate::kerberos::Login;
use crate::relay::Relay;
use crate::tokens::Tokens;

const WARNING_GAP: Duration = Duration::from_secs(10);

/// Answers librdkafka's callbacks for one client.
pub struct Listener {
    tokens: Option<Arc<Tokens>>,
    pub kerberos: Option<Arc<Login>>,
    /// Off while starting, when the error that is returned says it all.
    warns: bool,
    errors: Mutex<ConnectionErrors>,
    /// Why the last commit of offsets failed.
    commit_error: Mutex<Option<KafkaError>>,
    allowed: AllowedHosts,
    /// Carries the client's connections, if it is there.
    pub relay: Option<Relay>,
}

/// What has gone wrong with a client's connections so far.
#[derive(Clone, Debug, Default)]
pub struct ConnectionErrors {
    warned_at: Option<Instant>,
    pub last: Option<String>,
    /// Why a broker and this client would not accept each other. Waiting does not fix that.
    pub refusal: Option<String>,
    pub all_brokers_down: bool,
}

/// Which brokers a client may connect to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AllowedHosts {
    Anywhere,
    /// Its login shows a secret to the network. A broker on loopback may name others that are not.
    Loopback,
}

/// A client's context, which is or has a [`Listener`].
pub trait Listening: ClientContext {
    fn listener(&self) -> &Listener;
}

impl AllowedHosts {
    pub fn admit(self, host: &str) -> Result<()> {
        if self == Self::Anywhere || Uri::is_loopback(host) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the SASL login would send its password or token to the broker at {host} in clear. Turn TLS on \
             with enable-tls=true or ca, or add allow-cleartext-secrets=true"
        )))
    }
}

impl Listening for Listener {
    fn listener(&self) -> &Listener {
        self
    }
}

impl Listener {
    pub fn new(
        tokens: Option<Arc<Tokens>>,
        kerberos: Option<Arc<Login>>,
        allowed: AllowedHosts,
        warns: bool,
    ) -> Self {
        Self {
            tokens,
            kerberos,
            warns,
            errors: Mutex::default(),
            commit_error: Mutex::default(),
            allowed,
            relay: None,
        }
    }

    /// Whether the client may connect to `address`, which is `host:port`.
    pub fn admits(&self, address: &str) -> bool {
        let Err(error) = self.allowed.admit(host_of(address)) else { return true };
        let mut errors = self.lock_errors();
        if errors.refusal.replace(error.to_string()).is_none() && self.warns {
            tracing::warn!("Kafka: {error}");
        }
        false
    }

    pub fn take_commit_error(&self) -> Option<KafkaError> {
        self.commit_error.lock().expect("no panic under this lock").take()
    }

    pub fn errors(&self) -> ConnectionErrors {
        self.lock_errors().clone()
    }

    fn lock_errors(&self) -> MutexGuard<'_, ConnectionErrors> {
        self.errors.lock().expect("no panic under this lock")
    }
}

impl ClientContext for Listener {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {message}");
        // A connection that the broker closes is only logged, yet may be all that we learn.
        if facility == "FAIL" {
            let reason = message.split_once("]: ").map_or(message, |(_, reason)| reason);
            self.lock_errors().last = Some(reason.to_owned());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut errors = self.lock_errors();
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => return errors.all_brokers_down = true,
            // librdkafka also blames the login for a connection that breaks during it.
            Some(RDKafkaErrorCode::Authentication)
                if reason.contains("Broker transport failure") => {}
            Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL) => {
                errors.refusal = Some(reason.to_owned());
            }
            _ => {}
        }
        // librdkafka reports every attempt to connect, several times a second.
        if self.warns && errors.warned_at.is_none_or(|at| at.elapsed() >= WARNING_GAP) {
            errors.warned_at = Some(Instant::now());
            tracing::warn!("Kafka: {reason}");
        }
        errors.last = Some(reason.to_owned());
    }

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(self.tokens.as_ref().ok_or("OAuth is not set up")?.wait()?)
    }
}

impl ConsumerContext for Listener {
    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        // Kafka may refuse only some of the partitions.
        let each = || offsets.elements().iter().try_for_each(|offset| offset.error());
        *self.commit_error.lock().expect("no panic under this lock") =
            result.and_then(|()| each()).err();
    }
}

pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}
