//! The settings that decide which states readers of the target can see.

use std::time::Duration;

use serde_json::Value;
use spanfeed_core::{Error, Result, parse_duration};
use spanfeed_sink::Options;

const INTERVAL_DEFAULT: Duration = Duration::from_secs(600);
const RETENTION_DEFAULT: Duration = Duration::from_secs(86_400);
const DURATION_MIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Consistency {
    pub atomicity: Atomicity,
    pub sync_points: Option<SyncPointSettings>,
}

/// What of a source's transaction the target shows all at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Atomicity {
    #[default]
    None,
    /// Its rows of one table.
    Table,
    /// All of it.
    Feed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SyncPointSettings {
    pub interval: Duration,
    pub retention: Duration,
}

impl Consistency {
    pub fn read(options: &Options) -> Result<Self> {
        let in_file: String = options.setting("sink.transaction-atomicity")?;
        let level = options.uri.get("transaction-atomicity").unwrap_or(&in_file);
        let atomicity = match &*level.trim().to_ascii_lowercase() {
            "" | "none" => Atomicity::None,
            "table" => Atomicity::Table,
            "feed" => Atomicity::Feed,
            _ => return Err(Error::invalid("transaction-atomicity must be none, table or feed")),
        };
        let settings = SyncPointSettings {
            interval: duration(options, "sync-point-interval", INTERVAL_DEFAULT)?,
            retention: duration(options, "sync-point-retention", RETENTION_DEFAULT)?,
        };
        let is_enabled: bool = options.setting("enable-sync-point")?;
        Ok(Self { atomicity, sync_points: is_enabled.then_some(settings) })
    }

    /// One writer must see all rows, to keep a transaction whole or to stop at one ts.
    pub fn needs_single_span(self) -> bool {
        self != Self::default()
    }
}

/// TiCDC's API gives it in nanoseconds.
fn duration(options: &Options, name: &str, default: Duration) -> Result<Duration> {
    let duration = match options.value(name) {
        None => Some(default),
        Some(Value::String(text)) => parse_duration(text.trim()).ok(),
        Some(other) => other.as_u64().map(Duration::from_nanos),
    };
    duration.filter(|it| *it >= DURATION_MIN).ok_or_else(|| {
        Error::invalid(format!("{name} must be a duration of at least 1s, such as \"10m\""))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use spanfeed_core::Mode;

    use super::*;

    fn read(query: &str, file: Value) -> Result<Consistency> {
        let uri = format!("mysql://host/?{query}").parse().unwrap();
        let file = file.as_object().unwrap().clone().into();
        Consistency::read(&Options { file, ..Options::new(uri, Mode::Table) })
    }

    #[test]
    fn the_uri_overrules_the_file() {
        let file = json!({"sink": {"transaction-atomicity": "Table"}});
        assert_eq!(read("", file.clone()).unwrap().atomicity, Atomicity::Table);
        assert_eq!(read("transaction-atomicity=FEED", file).unwrap().atomicity, Atomicity::Feed);
        assert!(read("transaction-atomicity=all", json!({})).is_err());
    }

    #[test]
    fn an_interval_is_a_text_or_nanoseconds() {
        let interval = |value: Value| {
            let file = json!({"enable-sync-point": true, "sync-point-interval": value});
            read("", file).ok().map(|it| it.sync_points.unwrap().interval.as_secs())
        };
        assert_eq!(interval("1m30s".into()), Some(90));
        assert_eq!(interval(30_000_000_000u64.into()), Some(30));
        assert_eq!(interval(30.into()), None);
        assert_eq!(read("", json!({"sync-point-interval": "30s"})), Ok(Consistency::default()));
    }
}
