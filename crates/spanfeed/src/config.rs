//! A feed's TOML file. It takes TiKV-CDC's keys, including those that have no effect there.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use spanfeed_core::{Error, FilterConfig, Result};
use spanfeed_sink_kafka::KafkaConfig;

const FILE_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct FeedFile {
    pub filter: FilterConfig,
    sink: SinkTable,
    /// The check is always made: a feed that has lost changes must not go on.
    #[serde(rename = "check-gc-safe-point")]
    _check_gc_safe_point: bool,
    #[serde(rename = "enable-old-value")]
    _enable_old_value: bool,
    #[serde(rename = "scheduler")]
    _scheduler: IgnoredAny,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct SinkTable {
    protocol: String,
    kafka_config: KafkaConfig,
    #[serde(rename = "dispatchers")]
    _dispatchers: IgnoredAny,
    #[serde(rename = "column-selectors")]
    _column_selectors: IgnoredAny,
}

impl FeedFile {
    pub fn kafka(&self) -> KafkaConfig {
        let mut kafka = self.sink.kafka_config.clone();
        kafka.protocol = Some(self.sink.protocol.clone()).filter(|name| !name.is_empty());
        kafka
    }
}

/// Reads a TOML file. An error names the line and never shows it, since it may hold a password.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let refuse = |why: String| Error::invalid(format!("config file {}: {why}", path.display()));
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(error.to_string()))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(refuse("it is larger than 1 MiB".into()));
    }
    let text =
        decode(&bytes).ok_or_else(|| refuse("it is neither UTF-8 nor UTF-16 text".into()))?;
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        refuse(format!(
            "line {}: {}",
            before.matches('\n').count() + 1,
            error.message().replace('\n', "; ")
        ))
    })
}

/// Text as editors save it: UTF-8 with or without a byte-order mark, or UTF-16 with one.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| match rest.as_chunks() {
        (pairs, []) => {
            String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok()
        }
        _ => None,
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
}
