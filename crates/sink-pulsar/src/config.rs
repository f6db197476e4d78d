//! `[sink.pulsar-config]`, whose keys are also parameters of the URI.

use serde::Deserialize;
use spanfeed_core::Result;
use spanfeed_sink::Options;

/// An empty text stands for an absent one, as in TiCDC's files.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PulsarConfig {
    pub(crate) compression_type: String,
    /// In seconds, as are the next two.
    pub(crate) connection_timeout: Option<i64>,
    pub(crate) operation_timeout: Option<i64>,
    pub(crate) send_timeout: Option<i64>,
    pub(crate) batching_max_messages: Option<i64>,
    pub(crate) output_raw_change_event: bool,

    pub(crate) tls_trust_certs_file_path: String,
    pub(crate) tls_certificate_file: String,
    /// The alias is its name in TiCDC 7.5.0.
    #[serde(alias = "tls-certificate-path")]
    pub(crate) tls_key_file_path: String,

    pub(crate) authentication_token: String,
    pub(crate) token_from_file: String,
    pub(crate) basic_user_name: String,
    pub(crate) basic_password: String,
    pub(crate) auth_tls_certificate_path: String,
    pub(crate) auth_tls_private_key_path: String,
    pub(crate) oauth2: OAuth2Config,
    pub(crate) allow_cleartext_secrets: bool,

    // These only tune TiCDC's client.
    pulsar_version: String,
    pulsar_producer_cache_size: Option<i64>,
    batching_max_publish_delay: Option<i64>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OAuth2Config {
    #[serde(rename = "oauth2-issuer-url")]
    pub issuer_url: String,
    #[serde(rename = "oauth2-audience")]
    pub audience: String,
    #[serde(rename = "oauth2-private-key")]
    pub private_key: String,
    #[serde(rename = "oauth2-client-id")]
    pub client_id: String,
    #[serde(rename = "oauth2-scope")]
    pub scope: String,
}

impl PulsarConfig {
    /// The URI's parameters over the feed's file.
    pub(crate) fn read(options: &Options) -> Result<Self> {
        let uri = &options.uri;
        let mut config: Self = options.setting("sink.pulsar-config")?;
        for (name, text) in [
            ("compression-type", &mut config.compression_type),
            ("tls-trust-certs-file-path", &mut config.tls_trust_certs_file_path),
            ("tls-certificate-file", &mut config.tls_certificate_file),
            ("tls-key-file-path", &mut config.tls_key_file_path),
            ("authentication-token", &mut config.authentication_token),
            ("token-from-file", &mut config.token_from_file),
            ("basic-user-name", &mut config.basic_user_name),
            ("basic-password", &mut config.basic_password),
            ("auth-tls-certificate-path", &mut config.auth_tls_certificate_path),
            ("auth-tls-private-key-path", &mut config.auth_tls_private_key_path),
            ("oauth2-issuer-url", &mut config.oauth2.issuer_url),
            ("oauth2-audience", &mut config.oauth2.audience),
            ("oauth2-private-key", &mut config.oauth2.private_key),
            ("oauth2-client-id", &mut config.oauth2.client_id),
            ("oauth2-scope", &mut config.oauth2.scope),
            ("pulsar-version", &mut config.pulsar_version),
        ] {
            if let Some(given) = uri.get(name) {
                given.clone_into(text);
            }
        }
        for (name, number) in [
            ("connection-timeout", &mut config.connection_timeout),
            ("operation-timeout", &mut config.operation_timeout),
            ("send-timeout", &mut config.send_timeout),
            ("batching-max-messages", &mut config.batching_max_messages),
            ("batching-max-publish-delay", &mut config.batching_max_publish_delay),
            ("pulsar-producer-cache-size", &mut config.pulsar_producer_cache_size),
        ] {
            *number = uri.read(name, "a whole number", |text| text.parse().ok())?.or(*number);
        }
        for (name, flag) in [
            ("output-raw-change-event", &mut config.output_raw_change_event),
            ("allow-cleartext-secrets", &mut config.allow_cleartext_secrets),
        ] {
            *flag = uri.flag(name)?.unwrap_or(*flag);
        }
        Ok(config)
    }
}
