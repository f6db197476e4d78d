//! `[sink.mysql-config]`, whose keys stand in for parameters that the URI lacks.

use serde::Deserialize;
use spanfeed_core::{Result, Uri};
use spanfeed_sink::Options;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct MysqlConfig {
    worker_count: Option<i64>,
    max_txn_row: Option<i64>,
    tidb_txn_mode: String,
    ssl_ca: String,
    ssl_cert: String,
    ssl_key: String,
    time_zone: String,
    timeout: String,
    read_timeout: String,
    write_timeout: String,

    // These only choose how TiCDC builds and sends its statements.
    max_multi_update_row: i64,
    max_multi_update_row_size: i64,
    enable_batch_dml: bool,
    enable_multi_statement: bool,
    enable_cache_prepared_statement: bool,
}

/// The sink's URI, with what the feed's file adds to it.
pub(crate) fn full_uri(options: &Options) -> Result<Uri> {
    let config: MysqlConfig = options.setting("sink.mysql-config")?;
    let number = |value: Option<i64>| value.map(|it| it.to_string()).unwrap_or_default();
    let mut uri = options.uri.clone();
    uri.set_default("worker-count", number(config.worker_count));
    uri.set_default("max-txn-row", number(config.max_txn_row));
    uri.set_default("tidb-txn-mode", config.tidb_txn_mode);
    uri.set_default("ssl-ca", config.ssl_ca);
    uri.set_default("ssl-cert", config.ssl_cert);
    uri.set_default("ssl-key", config.ssl_key);
    uri.set_default("time-zone", config.time_zone);
    uri.set_default("timeout", config.timeout);
    uri.set_default("read-timeout", config.read_timeout);
    uri.set_default("write-timeout", config.write_timeout);
    Ok(uri)
}
