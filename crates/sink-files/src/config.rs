//! `[sink.csv]` and `[sink.cloud-storage-config]`, whose keys stand in for parameters that the URI lacks.

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CsvConfig {
    pub(crate) delimiter: Option<String>,
    pub(crate) quote: Option<String>,
    pub(crate) null: Option<String>,
    pub(crate) binary_encoding_method: String,
    pub(crate) include_commit_ts: bool,
    pub(crate) output_old_value: bool,
    pub(crate) output_handle_key: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CloudStorageConfig {
    pub(crate) worker_count: Option<i64>,
    pub(crate) flush_interval: String,
    pub(crate) file_size: Option<i64>,
    pub(crate) file_expiration_days: i64,
    pub(crate) file_cleanup_cron_spec: String,
    pub(crate) output_column_id: bool,
    pub(crate) output_raw_change_event: bool,
    /// It only chooses how TiCDC uploads one file.
    #[serde(rename = "flush-concurrency")]
    _flush_concurrency: i64,
}
