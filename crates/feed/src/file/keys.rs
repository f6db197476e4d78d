//! TiKV-CDC's changefeed settings, including those that have no effect there.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use spanfeed_core::FilterConfig;

use super::feed_file::FeedFile;
use super::verify::VerifyConfig;
use crate::connectors::sink_table;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct KeysFile {
    filter: FilterConfig,
    consistent: spanfeed_redo::Config,
    verify: VerifyConfig,
    #[serde(rename = "sink")]
    _sink: Sink,
    /// The check is always made: a feed that has lost changes must not go on.
    #[serde(rename = "check-gc-safe-point")]
    _check_gc_safe_point: bool,
    #[serde(rename = "enable-old-value")]
    _enable_old_value: bool,
    #[serde(rename = "scheduler")]
    _scheduler: IgnoredAny,
}

sink_table! {
    /// It is only checked here. The sinks read their keys themselves.
    struct Sink {
        protocol: String,
        dispatchers: IgnoredAny,
        column_selectors: IgnoredAny,
    }
}

impl KeysFile {
    /// `settings` are the same file as JSON.
    pub fn into_feed_file(self, settings: Map<String, Value>) -> FeedFile {
        let Self { filter, consistent, verify, .. } = self;
        FeedFile { filter, consistent, verify, tables: None, settings: settings.into() }
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_dockit::{assert_lists, keys_of};

    #[test]
    fn the_manual_lists_every_key() {
        assert_lists(&["Every feed's file", "A feed of keys"], keys_of::<super::KeysFile>());
    }
}
