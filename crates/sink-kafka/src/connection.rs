//! How every client reaches the brokers and proves who it is.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::AdminClient;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use spanfeed_core::{Error, Result, Uri};

use crate::config::{KafkaConfig, Period, given, kafka_name, word};
use crate::ffi;
use crate::kerberos::Login;
use crate::listener::{AllowedHosts, Listener, Listening, host_of};
use crate::tokens::Tokens;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The parameters that name a file, each with librdkafka's setting.
const FILES: [(&str, &str); 3] =
    [("ca", "ssl.ca.location"), ("cert", "ssl.certificate.location"), ("key", "ssl.key.location")];

/// The settings that all clients of one cluster share.
#[derive(Clone)]
pub struct Connection {
    pub brokers: String,
    pub config: ClientConfig,
    pub dial_timeout: Duration,
    pub request_timeout: Duration,
    pub tokens: Option<Arc<Tokens>>,
    pub kerberos: Option<Arc<Login>>,
    pub allowed: AllowedHosts,
    /// As they were named. `config` may hold their contents instead.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
}

/// Any kind of client.
pub trait AnyClient<C: ClientContext>: FromClientConfigAndContext<C> {
    fn handle(&self) -> &Client<C>;
}

impl Connection {
    pub fn read(uri: &Uri, settings: &KafkaConfig, default_client_id: &str) -> Result<Self> {
        let mut connection = Self::parse(uri, settings, default_client_id)?;
        for (name, path) in connection.kerberos.iter().flat_map(|login| login.files()) {
            find_file(name, path)?;
        }
        for (name, setting) in FILES {
            let Some(path) = connection.config.get(setting) else { continue };
            let found = find_file(name, path)?;
            // OpenSSL reads neither UTF-16 nor indented lines. A CA can also be a folder.
            if found.is_file()
                && let Some(stem) = setting.strip_suffix(".location")
            {
                let pem = spanfeed_storage::read_pem(path.as_ref())?;
                if std::fs::read(path).is_ok_and(|saved| saved != pem) {
                    let config = connection.config.remove(setting);
                    config.set(format!("{stem}.pem"), String::from_utf8_lossy(&pem));
                }
            }
        }
        Ok(connection)
    }

    /// Does not look for the files that the settings name, which may be on another machine.
    pub fn parse(uri: &Uri, settings: &KafkaConfig, default_client_id: &str) -> Result<Self> {
        ffi::keep_openssl_past_exit();
        let brokers = uri.addresses()?.join(",");
        check_version(given(&settings.kafka_version))?;
        let client_id =
            given(&settings.kafka_client_id).map(|id| kafka_name("kafka-client-id", id));
        // librdkafka takes nothing under a second, and over five minutes.
        let limit = |period: Option<Period>| {
            period
                .and_then(|period| period.0)
                .unwrap_or(TIMEOUT)
                .clamp(Duration::from_secs(1), Duration::from_secs(300))
        };
        let dial_timeout = limit(settings.dial_timeout);
        let request_timeout = limit(settings.read_timeout).max(limit(settings.write_timeout));
        let mut config = ClientConfig::new();
        config
            .set_log_level(RDKafkaLogLevel::Info)
            .set("bootstrap.servers", &brokers)
            .set("client.id", client_id.transpose()?.as_deref().unwrap_or(default_client_id))
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            .set("socket.connection.setup.timeout.ms", dial_timeout.as_millis().to_string())
            .set("socket.timeout.ms", request_timeout.as_millis().to_string())
            .set("socket.keepalive.enable", "true")
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "2000");
        let tls = set_tls(&mut config, uri, settings)?;
        set_sasl(&mut config, settings)?;
        let mechanism = config.get("sasl.mechanism");
        let tokens =
            (mechanism == Some("OAUTHBEARER")).then(|| Tokens::new(settings).map(Arc::new));
        let kerberos = (mechanism == Some("GSSAPI")).then(|| set_kerberos(&mut config, settings));
        let tokens = tokens.transpose()?;
        let kerberos = kerberos.transpose()?;
        let security = match (config.get("sasl.mechanism").is_some(), tls) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        config.set("security.protocol", security);
        let shows_secret =
            !tls && matches!(config.get("sasl.mechanism"), Some("PLAIN" | "OAUTHBEARER"));
        let allowed = if shows_secret && settings.allow_cleartext_secrets != Some(true) {
            AllowedHosts::Loopback
        } else {
            AllowedHosts::Anywhere
        };
        uri.addresses()?.iter().try_for_each(|address| allowed.admit(host_of(address)))?;
        let [ca, cert] = [&settings.ca, &settings.cert].map(|path| given(path).map(PathBuf::from));
        Ok(Self {
            brokers,
            config,
            dial_timeout,
            request_timeout,
            tokens,
            kerberos,
            allowed,
            ca,
            cert,
        })
    }

    pub fn listener(&self, warns: bool) -> Listener {
        Listener::new(self.tokens.clone(), self.kerberos.clone(), self.allowed, warns)
    }

    /// Gets the token or the ticket that clients log in with, if they need one.
    pub async fn prepare_login(&self) -> Result<()> {
        if let Some(tokens) = &self.tokens {
            tokens.get().await?;
        }
        if let Some(login) = &self.kerberos {
            login.start().await?;
        }
        Ok(())
    }

    /// A client with `settings` on top of the shared ones.
    pub fn client<C: Listening, T: AnyClient<C>>(
        &self,
        settings: &[(&str, &str)],
        context: C,
    ) -> Result<T> {
        let mut config = self.config.clone();
        config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        let connects_itself = self.allowed == AllowedHosts::Anywhere
            && self.kerberos.is_none()
            && context.listener().relay.is_none();
        if !connects_itself {
            config.remove("bootstrap.servers");
        }
        let client: T = config.create_with_context(context).map_err(|error| {
            Error::invalid(match error {
                // This error's own text holds the value, which may be a secret.
                KafkaError::ClientConfig(_, why, name, _) => {
                    format!("librdkafka refuses {name}: {why}")
                }
                KafkaError::Nul(_) => "a Kafka parameter holds a zero byte".into(),
                other => format!("cannot make a Kafka client: {other}"),
            })
        })?;
        if !connects_itself {
            ffi::connect_through_listener(client.handle(), &self.brokers)?;
        }
        Ok(client)
    }
}

impl<C: ConsumerContext> AnyClient<C> for BaseConsumer<C> {
    fn handle(&self) -> &Client<C> {
        self.client()
    }
}

impl<C: ProducerContext> AnyClient<C> for BaseProducer<C> {
    fn handle(&self) -> &Client<C> {
        self.client()
    }
}

impl<C: ClientContext> AnyClient<C> for AdminClient<C> {
    fn handle(&self) -> &Client<C> {
        self.inner()
    }
}

/// librdkafka asks each broker what it speaks, so the version is only checked.
pub fn check_version(version: Option<&str>) -> Result<()> {
    let numbers =
        version.map(|text| text.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>());
    match numbers {
        None => Ok(()),
        Some(Ok(numbers)) if numbers.len() > 1 => Ok(()),
        Some(_) => Err(Error::invalid("kafka-version must be written as in 2.4.0")),
    }
}

fn find_file(name: &str, path: &str) -> Result<std::fs::Metadata> {
    std::fs::metadata(path)
        .map_err(|error| Error::invalid(format!("cannot read the {name} file {path:?}: {error}")))
}

fn set_tls(config: &mut ClientConfig, uri: &Uri, settings: &KafkaConfig) -> Result<bool> {
    let [ca, cert, key] = [&settings.ca, &settings.cert, &settings.key].map(given);
    if cert.is_some() != key.is_some() {
        return Err(Error::invalid("cert and key go together: give both or neither"));
    }
    let implied = ca.is_some() || cert.is_some() || uri.scheme() == "kafka+ssl";
    if implied && settings.enable_tls == Some(false) {
        return Err(Error::invalid("enable-tls=false contradicts ca, cert, key or kafka+ssl://"));
    }
    for ((_, setting), path) in FILES.into_iter().zip([ca, cert, key]) {
        if let Some(path) = path {
            config.set(setting, path);
        }
    }
    if settings.insecure_skip_verify == Some(true) {
        if !implied && settings.enable_tls.is_none() {
            return Err(Error::invalid(
                "insecure-skip-verify does not turn TLS on: add enable-tls=true, or leave it out",
            ));
        }
        config.set("enable.ssl.certificate.verification", "false");
        config.set("ssl.endpoint.identification.algorithm", "none");
    }
    Ok(implied || settings.enable_tls == Some(true))
}

fn set_sasl(config: &mut ClientConfig, settings: &KafkaConfig) -> Result<()> {
    const MECHANISMS: &str = "plain, scram-sha-256, scram-sha-512, oauthbearer or gssapi";
    let user = given(&settings.sasl_user);
    let password =
        settings.sasl_password.as_ref().map(|secret| &secret.0).filter(|text| !text.is_empty());
    let mechanism = word(&settings.sasl_mechanism);
    let provider = given(&settings.oauth_provider);
    if provider.is_some() && mechanism.as_deref() != Some("oauthbearer") {
        return Err(Error::invalid("sasl-oauth-provider needs sasl-mechanism=oauthbearer"));
    }
    if provider.is_none() && given(&settings.aws_msk_iam.region).is_some() {
        return Err(Error::invalid(
            "the region of Amazon MSK needs sasl-oauth-provider=AWS_MSK_IAM",
        ));
    }
    let Some(mechanism) = mechanism else {
        let other_user = given(&settings.oauth_client_id).or(given(&settings.gssapi_user));
        if user.is_some() || password.is_some() || other_user.is_some() {
            return Err(Error::invalid(format!(
                "SASL credentials need sasl-mechanism: {MECHANISMS}"
            )));
        }
        return Ok(());
    };
    config.set("sasl.mechanism", mechanism.to_ascii_uppercase());
    match &*mechanism {
        "plain" | "scram-sha-256" | "scram-sha-512" => {
            let missing =
                || Error::invalid(format!("{mechanism} needs sasl-user and sasl-password"));
            let (user, password) = user.zip(password).ok_or_else(missing)?;
            config.set("sasl.username", user).set("sasl.password", password);
        }
        "oauthbearer" | "gssapi" => {}
        _ => return Err(Error::invalid(format!("sasl-mechanism must be {MECHANISMS}"))),
    }
    Ok(())
}

fn set_kerberos(config: &mut ClientConfig, settings: &KafkaConfig) -> Result<Arc<Login>> {
    let login = Login::shared(settings)?;
    config
        // librdkafka is not to run kinit: it would use a shell, and one ticket for the whole process.
        .set("sasl.kerberos.min.time.before.relogin", "0")
        .set("sasl.kerberos.principal", login.principal())
        .set("sasl.kerberos.service.name", given(&settings.gssapi_service_name).unwrap_or("kafka"));
    Ok(login)
}
