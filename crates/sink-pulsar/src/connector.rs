//! `pulsar://`.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::identity::Target;
use spanfeed_core::{Fence, Pins, Result};
use spanfeed_messages::protocol_name;
use spanfeed_sink::check::{CONNECT_ADVICE, CONNECTION, FeedInfo, Report};
use spanfeed_sink::{
    Connector, Credential, Delivery, Destination, Guarantees, Options, Properties, TargetKind,
    TopicReader, sorted_hosts,
};

use crate::config::PulsarConfig;
use crate::destination::PulsarDestination;
use crate::settings::Settings;
use crate::topic_name::TopicName;
use crate::{check, pinned};

pub struct PulsarConnector;

#[async_trait]
impl Connector for PulsarConnector {
    /// The last two are TiCDC's, and are listed so that their refusal can say what to write.
    fn schemes(&self) -> &'static [&'static str] {
        &["pulsar", "pulsar+ssl", "pulsar+http", "pulsar+https"]
    }

    fn credentials(&self) -> &'static [Credential] {
        &[
            Credential::Text("authentication-token"),
            Credential::Text("basic-password"),
            Credential::File("token-from-file"),
            Credential::File("tls-trust-certs-file-path"),
            Credential::File("tls-certificate-file"),
            Credential::File("tls-key-file-path"),
            Credential::File("tls-certificate-path"),
            Credential::File("auth-tls-certificate-path"),
            Credential::File("auth-tls-private-key-path"),
            Credential::File("oauth2-private-key"),
            Credential::TokenUrl("oauth2-issuer-url"),
            Credential::StorageUri("claim-check-storage-uri"),
        ]
    }

    fn properties(&self, options: &Options) -> Properties {
        let uri = &options.uri;
        let topic = TopicName::parse(uri.path());
        let name = format!("pulsar topic {}", topic.as_ref().map_or(uri.path(), TopicName::as_str));
        Properties {
            kind: TargetKind::Messages { protocol: protocol_name(options) },
            target: Ok(Target { name, address: sorted_hosts(uri), id: None }),
            directory_hosts: uri.hosts().to_vec(),
            supports_mode: true,
            raw_delivery: Delivery::Ordered,
            needs_single_span: false,
            keeps_updates: PulsarConfig::read(options).unwrap_or_default().output_raw_change_event,
            shares_destination: false,
            opts: &[],
            error_code: "ErrPulsarInvalidConfig",
        }
    }

    fn validate(&self, options: &Options, delivery: Delivery) -> Result<Guarantees> {
        let driver = Settings::read(options)?.driver;
        driver.check_delivery(delivery)?;
        Ok(Guarantees {
            resolved_messages: driver.resolved_messages(),
            ..Guarantees::AT_LEAST_ONCE
        })
    }

    /// Each span makes connections of its own, so the brokers are not reached yet.
    async fn connect(&self, options: &Options, _: Option<Fence>) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(PulsarDestination { settings: Settings::read(options)?.into() }))
    }

    async fn check(
        &self,
        options: &Options,
        feed: &FeedInfo<'_>,
        report: &Report,
    ) -> Option<Arc<dyn Destination>> {
        let read = async { Settings::read(options) };
        let settings = Arc::new(report.attempt(CONNECTION, CONNECT_ADVICE, read).await?);
        check::check(&settings, feed, report).await?;
        Some(Arc::new(PulsarDestination { settings }))
    }

    async fn accept_new_target(&self, pins: &dyn Pins) -> Result<()> {
        pinned::accept_new_topics(pins).await
    }

    fn topic_reader(&self) -> Option<&dyn TopicReader> {
        None
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Mode;

    use super::*;

    /// All that is checked before a broker is asked.
    async fn check_locally(uri: &str, mode: Mode) -> Result<()> {
        let options = Options::new(uri.parse().unwrap(), mode);
        spanfeed_sink::validate(&PulsarConnector, &options, Delivery::Ordered)?;
        PulsarConnector.connect(&options, None).await?.check_local_files()
    }

    async fn assert_refused(uri: &str, mode: Mode, cause: &str) {
        let error = check_locally(uri, mode).await.expect_err(uri).to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{uri}: {error}");
    }

    #[tokio::test]
    async fn a_bad_uri_is_refused_with_what_to_write() {
        for (uri, cause) in [
            ("pulsar+http://b:8080/t?protocol=json", "pulsar://HOST:6650/TOPIC"),
            ("pulsar+https://b:8443/t?protocol=json", "pulsar+ssl://HOST:6651/TOPIC"),
            ("pulsar://b/t?protocol=json", "host:port"),
            ("pulsar://me:hunter2@b:1/t?protocol=json", "basic-user-name"),
            ("pulsar://b:1?protocol=json", "names no topic"),
            ("pulsar://b:1/non-persistent://a/b/c?protocol=json", "use persistent://"),
            ("pulsar://b:1/t&basic-password=hunter2", "parameters follow a `?`"),
            ("pulsar://b:1/t", "protocol=json or protocol=raw"),
            ("pulsar://b:1/t?protocol=open-protocol", "protocol=json or protocol=raw"),
            ("pulsar://b:1/t?protocol=json&authentication-token=hunter2", "in clear"),
            ("pulsar+ssl://b:1/t?protocol=json&tls-trust-certs-file-path=/no/ca", "/no/ca"),
        ] {
            assert_refused(uri, Mode::Raw, cause).await;
        }
        assert_refused("pulsar://b:1/t?protocol=avro", Mode::Table, "protocol=canal-json").await;
    }

    #[tokio::test]
    async fn a_bad_setting_is_refused_with_its_cause() {
        let client = "oauth2-audience=a&oauth2-client-id=c&oauth2-issuer-url";
        let key = format!("{client}=https://issuer&oauth2-private-key");
        for (query, cause) in [
            ("compression-type=snappy", "compression-type must be"),
            ("send-timeout=0", "send-timeout must be"),
            ("batching-max-messages=many", "batching-max-messages must be"),
            ("partition-num=3", "\"partition-num\" is unknown"),
            ("basic-password=hunter2", "together"),
            ("token-from-file=/no/token", "/no/token"),
            ("tls-certificate-file=c.pem", "together"),
            ("tls-trust-certs-file-path=ca.pem", "write pulsar+ssl://"),
            ("auth-tls-certificate-path=c&auth-tls-private-key-path=k", "write pulsar+ssl://"),
            ("oauth2-scope=s", "OAuth2 needs"),
            (&format!("{client}=http://issuer&oauth2-private-key=k"), "Use https"),
            (&format!("{key}=file:///k"), "without file://"),
            (&format!("{key}=%7B%22client_secret%22:%22hunter2%22%7D"), "must be a path"),
            (&format!("{key}=data://hunter2"), "JSON with a client_secret"),
        ] {
            let uri = format!("pulsar://localhost:6650/t?protocol=json&{query}");
            assert_refused(&uri, Mode::Raw, cause).await;
        }
    }

    #[test]
    fn the_uri_wins_over_the_file() {
        let file = "[sink.pulsar-config]
            compression-type = 'lz4'
            send-timeout = 7
            operation-timeout = 8
            token-from-file = ''
            basic-user-name = 'me'
            basic-password = 'hunter2'";
        let uri = "pulsar://localhost:1/persistent://a/b/c?protocol=json&send-timeout=9";
        let options = Options {
            file: Arc::new(toml::from_str(file).unwrap()),
            ..Options::new(uri.parse().unwrap(), Mode::Raw)
        };
        let settings = Settings::read(&options).unwrap();
        assert_eq!(settings.topic.as_str(), "persistent://a/b/c");
        assert_eq!(settings.login.method(), "basic");
        assert_eq!(
            [settings.send_timeout, settings.operation_timeout].map(|it| it.as_secs()),
            [9, 8]
        );
    }
}
