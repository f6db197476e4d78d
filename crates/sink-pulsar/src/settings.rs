//! What a sink's options ask for, checked before anything is reached.

use std::sync::Arc;
use std::time::Duration;

use spanfeed_core::{Error, Mode, Result, Uri};
use spanfeed_messages::{Dialect, protocol_name, within};
use spanfeed_sink::Options;

use crate::compression::Compression;
use crate::config::PulsarConfig;
use crate::login::Login;
use crate::tls::TlsFiles;
use crate::topic_name::TopicName;

const DIALECT: Dialect = Dialect {
    name: "Pulsar",
    // TiCDC's formats read these for any sink.
    tables: &["sink.kafka-config.codec-config", "sink.kafka-config.large-message-handle"],
    size_setting: "maxMessageSize",
    routing_hash: Some(string_hash),
};

pub struct Settings {
    /// Each as `host:port`. Any one of them can tell where a topic is.
    pub addresses: Vec<String>,
    pub tls: Option<TlsFiles>,
    pub login: Login,
    allows_cleartext_secrets: bool,
    pub connection_timeout: Duration,
    pub operation_timeout: Duration,
    pub send_timeout: Duration,

    pub topic: TopicName,
    pub mode: Mode,
    pub protocol: String,
    pub driver: Arc<spanfeed_messages::Settings>,
    pub compression: Compression,
    pub batch_messages_max: usize,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self> {
        let uri = &options.uri;
        let has_tls = has_tls(uri)?;
        if uri.has_login() {
            return Err(uri.error("give a login as basic-user-name and basic-password"));
        }
        options.refuse_parameters_in_path()?;
        let config = PulsarConfig::read(options)?;
        let login = Login::read(&config)?;
        let seconds = |name, given, default| -> Result<Duration> {
            Ok(Duration::from_secs(within(name, given, 1..=3600)?.unwrap_or(default)))
        };
        let batch_messages_max =
            within("batching-max-messages", config.batching_max_messages, 1..=i32::MAX.into())?;
        let settings = Self {
            addresses: uri.addresses()?.to_vec(),
            tls: TlsFiles::read(&config, &login, has_tls)?,
            login,
            allows_cleartext_secrets: config.allow_cleartext_secrets,
            connection_timeout: seconds("connection-timeout", config.connection_timeout, 5)?,
            operation_timeout: seconds("operation-timeout", config.operation_timeout, 30)?,
            send_timeout: seconds("send-timeout", config.send_timeout, 30)?,
            topic: topic(uri)?,
            mode: options.mode,
            protocol: protocol(options)?,
            driver: Arc::new(spanfeed_messages::Settings::read(DIALECT, options)?),
            compression: Compression::named(&config.compression_type)?,
            batch_messages_max: batch_messages_max.unwrap_or(1000),
        };
        for address in &settings.addresses {
            settings.check_secrecy(address)?;
        }
        Ok(settings)
    }

    /// Refuses a broker that would be sent the login's secret in clear.
    pub fn check_secrecy(&self, address: &str) -> Result<()> {
        let is_exposed = self.login.has_secret() && self.tls.is_none();
        if is_exposed && !self.allows_cleartext_secrets && !Uri::is_loopback(host_of(address)) {
            return Err(Error::invalid(format!(
                "{address} would get the login's secret in clear. Use pulsar+ssl://, or add \
                 allow-cleartext-secrets=true"
            )));
        }
        Ok(())
    }
}

/// The default of Pulsar's Go client, which TiCDC uses. Unlike Java's, it reads bytes and has no sign.
fn string_hash(key: &[u8]) -> u32 {
    key.iter().fold(0, |hash: u32, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}

pub fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

fn has_tls(uri: &Uri) -> Result<bool> {
    let instead = match uri.scheme() {
        "pulsar" => return Ok(false),
        "pulsar+ssl" => return Ok(true),
        "pulsar+https" => "pulsar+ssl://HOST:6651",
        _ => "pulsar://HOST:6650",
    };
    Err(Error::invalid(format!(
        "{}:// is not supported, since spanfeed finds brokers by Pulsar's binary protocol alone. \
         Write {instead}/TOPIC, with the port of that protocol",
        uri.scheme()
    )))
}

fn topic(uri: &Uri) -> Result<TopicName> {
    if uri.path().is_empty() {
        return Err(uri.error("it names no topic, as in pulsar://broker:6650/topic"));
    }
    TopicName::parse(uri.path()).map_err(|error| uri.error(error))
}

/// The other formats keep data in a message's key, which in Pulsar routes the message.
fn protocol(options: &Options) -> Result<String> {
    let choices: &[&str] =
        if options.mode == Mode::Table { &["canal-json"] } else { &["json", "raw"] };
    let name = protocol_name(options);
    if !choices.contains(&&*name) {
        return Err(Error::invalid(format!(
            "with --mode {}, a Pulsar sink needs protocol={}",
            options.mode,
            choices.join(" or protocol=")
        )));
    }
    Ok(name)
}
