//! The parameters of a Kafka URI, which are also the keys of `[sink.kafka-config]`.
//!
//! The driver and the formats read their own among them. Those are listed here too, so that the file's
//! keys are checked, and so that `consume` takes a sink's URI.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use spanfeed_core::{Error, Mode, Result, Uri};
use spanfeed_sink::{Options, TlsFiles};

/// Parameters for table rows that have no key in `[sink.kafka-config]`.
const ROW_PARAMETERS: [&str; 6] = [
    "schema-registry",
    "only-output-updated-columns",
    "content-compatible",
    "debezium-disable-schema",
    "transaction-atomicity",
    "output-row-key",
];

/// Declares a table of parameters, each of which a URI can override.
macro_rules! parameters {
    ($(#[$doc:meta])* $table:ident { $($field:ident: $type:ty = $name:literal,)* } $($rest:tt)*) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        pub struct $table {
            $(#[serde(rename = $name)] pub(crate) $field: Option<$type>,)*
            $($rest)*
        }

        impl $table {
            fn overlay(&mut self, uri: &Uri) -> Result<()> {
                $(self.$field = Parameter::read(uri, $name)?.or(self.$field.take());)*
                Ok(())
            }
        }
    };
}

parameters! {
    /// The table `[sink.kafka-config]`. Its `Debug` form masks secrets.
    KafkaConfig {
        partition_num: i64 = "partition-num",
        replication_factor: i64 = "replication-factor",
        auto_create_topic: bool = "auto-create-topic",
        max_message_bytes: i64 = "max-message-bytes",
        required_acks: i64 = "required-acks",
        compression: String = "compression",
        max_retry: i64 = "max-retry",
        encoder_concurrency: i64 = "encoder-concurrency",
        resolved_messages: bool = "resolved-messages",
        delivery_guarantee: String = "delivery-guarantee",
        transactional_id: String = "transactional-id",
        transaction_timeout: Period = "transaction-timeout",
        position_topic: String = "position-topic",
        kafka_version: String = "kafka-version",
        kafka_client_id: String = "kafka-client-id",
        dial_timeout: Period = "dial-timeout",
        read_timeout: Period = "read-timeout",
        write_timeout: Period = "write-timeout",
        enable_tls: bool = "enable-tls",
        ca: String = "ca",
        cert: String = "cert",
        key: String = "key",
        insecure_skip_verify: bool = "insecure-skip-verify",
        allow_cleartext_secrets: bool = "allow-cleartext-secrets",
        sasl_mechanism: String = "sasl-mechanism",
        sasl_user: String = "sasl-user",
        sasl_password: Secret = "sasl-password",
        gssapi_auth_type: String = "sasl-gssapi-auth-type",
        gssapi_keytab_path: String = "sasl-gssapi-keytab-path",
        gssapi_config_path: String = "sasl-gssapi-kerberos-config-path",
        gssapi_service_name: String = "sasl-gssapi-service-name",
        gssapi_user: String = "sasl-gssapi-user",
        gssapi_password: Secret = "sasl-gssapi-password",
        gssapi_realm: String = "sasl-gssapi-realm",
        gssapi_disable_pafxfast: bool = "sasl-gssapi-disable-pafxfast",
        oauth_client_id: String = "sasl-oauth-client-id",
        oauth_client_secret: Secret = "sasl-oauth-client-secret",
        oauth_token_url: Secret = "sasl-oauth-token-url",
        oauth_scopes: Vec<String> = "sasl-oauth-scopes",
        oauth_grant_type: String = "sasl-oauth-grant-type",
        oauth_audience: String = "sasl-oauth-audience",
        oauth_provider: String = "sasl-oauth-provider",
        output_raw_change_event: bool = "output-raw-change-event",
    }
    pub(crate) codec_config: CodecConfig,
    pub(crate) large_message_handle: LargeMessageConfig,
    pub(crate) aws_msk_iam: MskConfig,
    #[serde(rename = "glue-schema-registry-config")]
    _glue: GlueConfig,
}

parameters! {
    /// The table `[sink.kafka-config.codec-config]`.
    CodecConfig {
        max_batch_size: i64 = "max-batch-size",
        enable_tidb_extension: bool = "enable-tidb-extension",
        avro_decimal_handling_mode: String = "avro-decimal-handling-mode",
        avro_bigint_unsigned_handling_mode: String = "avro-bigint-unsigned-handling-mode",
        avro_enable_watermark: bool = "avro-enable-watermark",
        encoding_format: String = "encoding-format",
    }
}

parameters! {
    /// The table `[sink.kafka-config.large-message-handle]`.
    LargeMessageConfig {
        option: String = "large-message-handle-option",
        compression: String = "large-message-handle-compression",
        storage_uri: Secret = "claim-check-storage-uri",
        raw_value: bool = "claim-check-raw-value",
    }
}

/// The table `[sink.kafka-config.aws-msk-iam]`. In a URI, each name follows `aws-`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct MskConfig {
    pub region: Option<String>,
    pub role_arn: Option<String>,
    pub role_session_name: Option<String>,
    pub external_id: Option<String>,
}

/// The table `[sink.kafka-config.glue-schema-registry-config]`. It is only checked here: the driver reads it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct GlueConfig {
    registry_name: Option<String>,
    region: Option<String>,
    access_key: Option<Secret>,
    secret_access_key: Option<Secret>,
    token: Option<Secret>,
}

#[derive(Clone)]
pub struct Secret(pub String);

/// `None` if it is written as an empty string.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Period(pub Option<Duration>);

trait Parameter: Sized {
    fn read(uri: &Uri, name: &str) -> Result<Option<Self>>;
}

impl KafkaConfig {
    /// A sink's: its URI over the feed's file.
    pub(crate) fn read(options: &Options) -> Result<Self> {
        options.setting::<Self>("sink.kafka-config")?.merged(&options.uri)
    }

    /// Only TLS files, as a command's flags give them.
    pub(crate) fn with_tls(TlsFiles { ca, cert, key }: &TlsFiles) -> Self {
        Self { ca: ca.clone(), cert: cert.clone(), key: key.clone(), ..Self::default() }
    }

    /// These settings, with the URI's parameters in place of theirs. It asks for every parameter of
    /// a Kafka sink, so that what [`Uri::unknown`] lists afterwards is a mistake.
    pub(crate) fn merged(&self, uri: &Uri) -> Result<Self> {
        let mut merged = self.clone();
        merged.overlay(uri)?;
        merged.codec_config.overlay(uri)?;
        merged.large_message_handle.overlay(uri)?;
        merged.aws_msk_iam.overlay(uri);
        uri.get("protocol");
        for name in ROW_PARAMETERS {
            uri.get(name);
        }
        Ok(merged)
    }

    /// The peers' parameters that are accepted so that their URIs work, and that change nothing.
    pub(crate) fn warn_of_idle_parameters(&self, uri: &Uri, mode: Mode) {
        let codec = &self.codec_config;
        let in_uri = ROW_PARAMETERS.map(|name| (name, uri.get(name).is_some()));
        let for_tables = [
            ("enable-tidb-extension", codec.enable_tidb_extension.is_some()),
            ("avro-decimal-handling-mode", codec.avro_decimal_handling_mode.is_some()),
            (
                "avro-bigint-unsigned-handling-mode",
                codec.avro_bigint_unsigned_handling_mode.is_some(),
            ),
            ("avro-enable-watermark", codec.avro_enable_watermark.is_some()),
            ("encoding-format", codec.encoding_format.is_some()),
            ("output-raw-change-event", self.output_raw_change_event.is_some()),
        ];
        for (name, is_given) in for_tables.into_iter().chain(in_uri) {
            if is_given && mode != Mode::Table {
                tracing::warn!("{name} has no effect: it concerns only table rows");
            }
        }
        if let Some(acks @ (0 | 1)) = self.required_acks {
            tracing::warn!(
                "required-acks={acks} has no effect: a record counts once every in-sync replica has it"
            );
        }
        if compression(&self.compression).is_none() {
            tracing::warn!(
                "records go uncompressed: compression is none of gzip, snappy, lz4 and zstd"
            );
        }
        if self.max_retry.is_some() {
            tracing::warn!("max-retry has no effect: a record is retried until Kafka takes it");
        }
        if self.gssapi_disable_pafxfast.is_some() {
            tracing::warn!(
                "sasl-gssapi-disable-pafxfast has no effect: MIT Kerberos negotiates FAST itself"
            );
        }
    }
}

impl MskConfig {
    fn overlay(&mut self, uri: &Uri) {
        for (name, setting) in [
            ("aws-region", &mut self.region),
            ("aws-role-arn", &mut self.role_arn),
            ("aws-role-session-name", &mut self.role_session_name),
            ("aws-external-id", &mut self.external_id),
        ] {
            if let Some(text) = uri.get(name) {
                *setting = Some(text.to_owned());
            }
        }
    }
}

/// librdkafka's name for it. `None` for one that it lacks, where the peers compress nothing.
pub fn compression(name: &Option<String>) -> Option<&'static str> {
    let name = word(name).unwrap_or_else(|| "none".into());
    ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().find(|known| *known == name)
}

/// A word in lower case. The peers write an absent one into their files as an empty string.
pub fn word(text: &Option<String>) -> Option<String> {
    given(text).map(str::to_ascii_lowercase)
}

pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Checks the name of a topic, a client or a group against Kafka's rule for topics.
pub fn kafka_name(what: &str, name: &str) -> Result<String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=249).contains(&name.len()) && name.chars().all(plain) && !matches!(name, "." | "..") {
        return Ok(name.to_owned());
    }
    Err(Error::invalid(format!(
        "{what} must be 1 to 249 letters, digits, dots, underscores and hyphens, and not only dots"
    )))
}

impl Parameter for String {
    fn read(uri: &Uri, name: &str) -> Result<Option<Self>> {
        Ok(uri.get(name).map(str::to_owned))
    }
}

impl Parameter for Secret {
    fn read(uri: &Uri, name: &str) -> Result<Option<Self>> {
        Ok(String::read(uri, name)?.map(Self))
    }
}

impl Parameter for Vec<String> {
    fn read(uri: &Uri, name: &str) -> Result<Option<Self>> {
        Ok(uri.get(name).map(|list| list.split([',', ' ']).map(str::to_owned).collect()))
    }
}

impl Parameter for bool {
    fn read(uri: &Uri, name: &str) -> Result<Option<Self>> {
        uri.flag(name)
    }
}

impl Parameter for i64 {
    fn read(uri: &Uri, name: &str) -> Result<Option<Self>> {
        uri.read(name, "a whole number", |text| text.parse().ok())
    }
}

impl Parameter for Period {
    fn read(uri: &Uri, name: &str) -> Result<Option<Self>> {
        uri.read(name, "a duration such as 10s", |text| Self::try_from(text.to_owned()).ok())
    }
}

impl TryFrom<String> for Period {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() {
            return Ok(Self(None));
        }
        let duration = spanfeed_core::parse_duration(&text);
        duration.map(|duration| Self(Some(duration))).map_err(|_| "expected a duration such as 10s")
    }
}

/// The usual error for a wrong type would repeat the value.
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)
            .map(Self)
            .map_err(|_| serde::de::Error::custom("expected a string in quotes"))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("xxxxx")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uri_wins_over_the_file_and_secrets_stay_masked() {
        let file = r#"
            partition-num = 5
            dial-timeout = "3s"
            sasl-password = "hunter2"
            sasl-oauth-scopes = ["a", "b"]
            codec-config.max-batch-size = 7
            large-message-handle.claim-check-storage-uri = "s3://b?secret-access-key=hunter2"
        "#;
        let uri = "kafka://a:1/t?partition-num=9&sasl-oauth-client-secret=hunter2".parse().unwrap();
        let config = toml::from_str::<KafkaConfig>(file).unwrap().merged(&uri).unwrap();
        assert_eq!((config.partition_num, config.codec_config.max_batch_size), (Some(9), Some(7)));
        assert_eq!(config.dial_timeout.unwrap().0, Some(Duration::from_secs(3)));
        assert!(!format!("{config:?}").contains("hunter2"));
        assert!(toml::from_str::<KafkaConfig>("partitions = 5").is_err());
        let unquoted = toml::from_str::<KafkaConfig>("sasl-password = 1234").unwrap_err();
        assert!(!unquoted.message().contains("1234"));
    }
}
