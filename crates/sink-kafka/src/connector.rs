//! `kafka://`.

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

use crate::config::KafkaConfig;
use crate::connection::Connection;
use crate::consume::KafkaReader;
use crate::destination::KafkaDestination;
use crate::settings::Settings;
use crate::{check, pinned};

pub struct KafkaConnector;

#[async_trait]
impl Connector for KafkaConnector {
    fn schemes(&self) -> &'static [&'static str] {
        &["kafka", "kafka+ssl"]
    }

    fn credentials(&self) -> &'static [Credential] {
        &[
            Credential::Text("sasl-password"),
            Credential::Text("sasl-oauth-client-secret"),
            Credential::Text("sasl-gssapi-password"),
            Credential::Text("token"),
            Credential::File("ca"),
            Credential::File("cert"),
            Credential::File("key"),
            Credential::File("sasl-gssapi-keytab-path"),
            Credential::File("sasl-gssapi-kerberos-config-path"),
            Credential::StorageUri("claim-check-storage-uri"),
            Credential::Url("schema-registry"),
            Credential::TokenUrl("sasl-oauth-token-url"),
        ]
    }

    fn properties(&self, options: &Options) -> Properties {
        let uri = &options.uri;
        let name = format!("kafka topic {}", uri.path());
        let config = KafkaConfig::read(options).unwrap_or_default();
        Properties {
            kind: TargetKind::Messages { protocol: protocol_name(options) },
            target: Ok(Target { name, address: sorted_hosts(uri), id: None }),
            directory_hosts: uri.hosts().to_vec(),
            supports_mode: true,
            raw_delivery: Delivery::Ordered,
            needs_single_span: false,
            keeps_updates: config.output_raw_change_event == Some(true),
            shares_destination: false,
            opts: &["max-batch-size"],
            error_code: "ErrKafkaInvalidConfig",
        }
    }

    fn validate(&self, options: &Options, delivery: Delivery) -> Result<Guarantees> {
        let settings = Settings::read(options)?;
        settings.check_delivery(delivery)?;
        Connection::parse(&options.uri, &settings.config, "spanfeed")?;
        let transactions = settings.transactions.as_ref();
        Ok(Guarantees {
            resolved_messages: settings.driver.resolved_messages(),
            exactly_once: transactions.is_some(),
            inherits_position: transactions.is_some_and(|it| it.given_id.is_some()),
        })
    }

    /// Each span makes clients of its own, so the brokers are not reached yet. Nor is a claim check's
    /// storage opened: a command asks for the cluster's id on machines that lack its files.
    async fn connect(&self, options: &Options, _: Option<Fence>) -> Result<Arc<dyn Destination>> {
        Ok(Arc::new(KafkaDestination { settings: Settings::read(options)? }))
    }

    async fn check(
        &self,
        options: &Options,
        feed: &FeedInfo<'_>,
        report: &Report,
    ) -> Option<Arc<dyn Destination>> {
        let read = async { Settings::read(options) };
        let settings = report.attempt(CONNECTION, CONNECT_ADVICE, read).await?;
        check::check(&settings, feed, report).await;
        Some(Arc::new(KafkaDestination { settings }))
    }

    async fn accept_new_target(&self, pins: &dyn Pins) -> Result<()> {
        pinned::accept_new_topics(pins).await
    }

    fn topic_reader(&self) -> Option<&dyn TopicReader> {
        Some(&KafkaReader)
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Mode;

    use super::*;

    fn options(rest: &str) -> Options {
        Options::new(format!("kafka://localhost:9092/{rest}").parse().unwrap(), Mode::Raw)
    }

    /// All that is checked before a broker is asked.
    async fn refusal(rest: &str, delivery: Delivery) -> String {
        let options = options(rest);
        let checks = async {
            spanfeed_sink::validate(&KafkaConnector, &options, delivery)?;
            KafkaConnector.connect(&options, None).await?.check_local_files()?;
            Connection::read(&options.uri, &Settings::read(&options)?.config, "test")
        };
        checks.await.err().expect(rest).to_string()
    }

    #[tokio::test]
    async fn bad_parameters_are_refused_with_their_cause() {
        let kerberos = "t?protocol=raw&sasl-mechanism=gssapi&sasl-gssapi-realm=R&sasl-gssapi-keytab-path=/no/keytab";
        let by_password =
            "t?protocol=raw&sasl-mechanism=gssapi&sasl-gssapi-user=a&sasl-gssapi-password";
        let by_provider = "t?protocol=raw&sasl-mechanism=oauthbearer&sasl-oauth-provider";
        let claim = "large-message-handle-option=claim-check&claim-check-storage-uri";
        for (rest, cause) in [
            ("t", "needs a protocol"),
            ("t?protocol=canal-json", "describes table rows"),
            ("t?protocol=xml", "is unknown"),
            ("?protocol=json", "names no topic"),
            ("a/b?protocol=json", "the topic's name"),
            ("..?protocol=json", "the topic's name"),
            ("t?protocol=json&required-acks=2", "required-acks must be"),
            ("t?protocol=json&partition-num=0", "partition-num must be"),
            ("t?protocol=json&max-batch-size=many", "max-batch-size must be"),
            ("t?protocol=json&replication-factor=70000", "replication-factor must be"),
            ("t?protocol=json&kafka-version=latest", "kafka-version must be"),
            ("t?protocol=json&kafka-client-id=a:b", "kafka-client-id must be"),
            ("t?protocol=json&delivery-guarantee=twice", "delivery-guarantee must be"),
            ("t?protocol=json&dial-timeout=soon", "dial-timeout must be"),
            ("t?protocol=json&transactional-id=mine", "add delivery-guarantee=exactly-once"),
            ("t?protocol=json&insecure-skip-verify=true", "does not turn TLS on"),
            ("t?protocol=json&sasl-gssapi-user=u", "need sasl-mechanism"),
            ("t?protocol=json&ca=/no/such.pem", "/no/such.pem"),
            ("t?protocol=json&cert=c.pem", "cert and key"),
            ("t?protocol=json&ca=c.pem&enable-tls=false", "enable-tls=false"),
            ("t?protocol=json&sasl-user=u&sasl-password=p", "need sasl-mechanism"),
            ("t?protocol=json&sasl-mechanism=plain", "needs sasl-user"),
            ("t?protocol=json&sasl-mechanism=oauthbearer", "sasl-oauth-token-url"),
            (kerberos, "gssapi needs sasl-gssapi-user"),
            (&format!("{kerberos}&sasl-gssapi-user=a"), "/no/keytab"),
            (
                &format!("{kerberos}&sasl-gssapi-user=a&sasl-gssapi-auth-type=user"),
                "user with sasl-gssapi-password",
            ),
            (&format!("{by_password}=a%0Ab"), "must be one line"),
            (&format!("{by_password}=a&sasl-gssapi-kerberos-config-path=/no/conf"), "/no/conf"),
            ("t?protocol=json&sasl-oauth-provider=AWS_MSK_IAM", "needs sasl-mechanism=oauthbearer"),
            ("t?protocol=json&aws-region=eu-west-1", "needs sasl-oauth-provider"),
            (&format!("{by_provider}=azure"), "must be AWS_MSK_IAM"),
            (&format!("{by_provider}=AWS_MSK_IAM"), "needs region"),
            (&format!("{by_provider}=AWS_MSK_IAM&aws-region=a/b"), "region must be a name"),
            ("t?protocol=json&large-message-handle-option=handle-key-only", "only table rows"),
            (
                "t?protocol=json&large-message-handle-compression=lz4",
                "large-message-handle-compression",
            ),
            (
                "t?protocol=json&large-message-handle-option=claim-check",
                "needs claim-check-storage-uri",
            ),
            (&format!("t?protocol=json&{claim}=ftp://h/d"), "file:///folder or s3://"),
            (
                &format!("t?protocol=default&{claim}=file:///d&claim-check-raw-value=true"),
                "claim-check-raw-value",
            ),
        ] {
            let error = refusal(rest, Delivery::Ordered).await;
            assert!(error.contains(cause), "{rest}: {error}");
        }
        for query in ["delivery-guarantee=exactly-once", "resolved-messages=true"] {
            let error = refusal(&format!("t?protocol=json&{query}"), Delivery::Eager).await;
            assert!(error.contains("needs ordered delivery"), "{error}");
        }
    }

    #[test]
    fn what_only_tunes_a_peer_is_taken_at_any_value_that_the_peer_takes() {
        for query in [
            "required-acks=0",
            "required-acks=1",
            "kafka-version=0.10.2.0",
            "compression=brotli",
            "dial-timeout=&read-timeout=2h&write-timeout=500us",
            "claim-check-storage-uri=file:///d&large-message-handle-option=",
        ] {
            let options = options(&format!("t?protocol=json&{query}"));
            spanfeed_sink::validate(&KafkaConnector, &options, Delivery::Ordered).expect(query);
        }
    }

    #[test]
    fn only_a_transactional_id_of_the_users_can_have_an_earlier_feeds_position() {
        let guarantees = |query: &str| {
            let options = options(&format!("t?protocol=json&{query}"));
            KafkaConnector.validate(&options, Delivery::Ordered).unwrap()
        };
        assert_eq!(guarantees(""), Guarantees::AT_LEAST_ONCE);
        let own = guarantees("delivery-guarantee=exactly-once");
        assert!(own.exactly_once && !own.inherits_position);
        assert!(guarantees("delivery-guarantee=exactly-once&transactional-id=a").inherits_position);
    }
}
