//! The table of TiCDC's Pulsar sink. Its keys and types are checked, since a file may hold it
//! whichever sink its feed has. No sink of ours reads it.

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PulsarConfig {
    pulsar_version: String,
    pulsar_producer_cache_size: i64,
    compression_type: String,
    connection_timeout: i64,
    operation_timeout: i64,
    send_timeout: i64,
    batching_max_messages: i64,
    batching_max_publish_delay: i64,
    output_raw_change_event: bool,
    tls_trust_certs_file_path: String,
    tls_certificate_file: String,
    tls_key_file_path: String,
    /// The name of `tls-key-file-path` in TiCDC 7.5.0.
    tls_certificate_path: String,
    authentication_token: String,
    token_from_file: String,
    basic_user_name: String,
    basic_password: String,
    auth_tls_certificate_path: String,
    auth_tls_private_key_path: String,
    oauth2: OAuth2,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct OAuth2 {
    oauth2_issuer_url: String,
    oauth2_audience: String,
    oauth2_private_key: String,
    oauth2_client_id: String,
    oauth2_scope: String,
}
