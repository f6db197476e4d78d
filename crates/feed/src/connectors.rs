//! The list of sinks, and what other programs call them. The commands decide by no sink's name.

use std::sync::Arc;

use spanfeed_sink::Connectors;

/// For a command that is given no sink.
pub const NO_SINK: &str = "blackhole://";

pub fn connectors() -> Connectors {
    Connectors::new(vec![
        Arc::new(spanfeed_sink_tikv::TikvConnector),
        Arc::new(spanfeed_sink_kafka::KafkaConnector),
        Arc::new(spanfeed_sink_pulsar::PulsarConnector),
        Arc::new(spanfeed_sink_mysql::MysqlConnector),
        Arc::new(spanfeed_sink_files::FilesConnector),
        Arc::new(spanfeed_redo::RedoConnector),
        Arc::new(spanfeed_sink_blackhole::BlackholeConnector),
    ])
}

/// What a sink must do before the process starts any thread.
pub fn prepare_process() {
    spanfeed_sink_kafka::prepare_process();
}

/// The label `type` that TiKV-CDC's series have for the sink of `scheme`.
pub fn tikv_cdc_sink_type(scheme: &str) -> &'static str {
    match scheme {
        "tikv" => "TiKV",
        "blackhole" => "blackhole",
        _ => "MQ",
    }
}

/// Declares a file's `[sink]`, with the table of each sink that has one. A mistake in such a table is
/// then refused with its line when the file is read, whichever sink the feed has.
macro_rules! sink_table {
    ($(#[$attribute:meta])* struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        struct $name {
            $($fields)*
            kafka_config: spanfeed_sink_kafka::KafkaConfig,
            mysql_config: spanfeed_sink_mysql::MysqlConfig,
            csv: spanfeed_sink_files::CsvConfig,
            cloud_storage_config: spanfeed_sink_files::CloudStorageConfig,
            pulsar_config: spanfeed_sink_pulsar::PulsarConfig,
        }
    };
}
pub(crate) use sink_table;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn no_two_sinks_share_a_scheme() {
        let connectors = super::connectors();
        let schemes = Vec::from_iter(connectors.iter().flat_map(|it| it.schemes()));
        assert_eq!(BTreeSet::from_iter(&schemes).len(), schemes.len());
    }
}
