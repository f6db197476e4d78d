//! TOML files, and a feed's in particular. It takes TiKV-CDC's keys, including those that have no
//! effect there.

pub mod stored;

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use spanfeed_core::identity::TableChoice;
use spanfeed_core::{Error, FilterConfig, Mode, Result, saved, suggest};
use spanfeed_sink_kafka::KafkaConfig;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

const FILE_BYTES_MAX: u64 = 1 << 20;
/// Each costs a pass over the file.
const UNKNOWN_KEYS_MAX: usize = 64;
/// Of tables and arrays. Readers recurse, and that of a cluster's records gives up at 128.
pub const DEPTH_MAX: usize = 32;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct FeedFile {
    pub filter: FilterConfig,
    pub consistent: spanfeed_redo::Config,
    sink: SinkTable,
    /// In table mode, which has a file of its own shape.
    #[serde(skip)]
    pub tables: Option<spanfeed_tidb::SelectionConfig>,
    #[serde(skip)]
    pub refuses_ineligible: bool,
    #[serde(skip)]
    pub names_zone: bool,
    /// These two are for the feed's identity.
    #[serde(skip)]
    pub table_choice: Option<TableChoice>,
    #[serde(skip)]
    pub dispatchers: Vec<String>,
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
    /// `zone` stands in for the file's `time-zone`.
    pub fn load(mode: Mode, path: Option<&Path>, zone: Option<&str>) -> Result<Self> {
        if mode != Mode::Table {
            return Ok(path.map(read).transpose()?.unwrap_or_default());
        }
        let mut settings = stored::lower_names(path.map(read).transpose()?.unwrap_or_default());
        settings.extend(zone.map(|zone| ("time-zone".into(), zone.into())));
        let in_file = |error: Error| {
            path.iter().fold(error, |error, path| {
                error.context(format_args!("config file {}", path.display()))
            })
        };
        crate::tables::file::read(settings).map_err(in_file)
    }

    pub fn for_sink(protocol: String, kafka_config: KafkaConfig) -> Self {
        Self {
            sink: SinkTable { protocol, kafka_config, ..SinkTable::default() },
            ..Self::default()
        }
    }

    pub fn kafka(&self) -> KafkaConfig {
        let mut kafka = self.sink.kafka_config.clone();
        kafka.protocol = Some(self.sink.protocol.clone()).filter(|name| !name.is_empty());
        kafka
    }
}

/// Reads a feed's file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_for("changefeed", path)
}

/// Reads a TOML file. An error names the line and never shows it, since it may hold a password.
pub fn read_for<T: DeserializeOwned>(component: &str, path: &Path) -> Result<T> {
    let refuse = |why: String| Error::invalid(format!("config file {}: {why}", path.display()));
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(error.to_string()))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(refuse("it is larger than 1 MiB".into()));
    }
    // UTF-16 without its mark can pass for UTF-8 that is full of zeros.
    let text = saved::decode(&bytes).filter(|text| !text.contains('\0')).ok_or_else(|| {
        refuse("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8".into())
    })?;
    let at_line = |error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        refuse(format!(
            "line {}: {}",
            before.matches('\n').count() + 1,
            error.message().replace('\n', "; ")
        ))
    };
    let root = DeTable::parse(&text).map_err(at_line)?;
    if !root.get_ref().values().all(|value| is_within(value.get_ref(), DEPTH_MAX)) {
        return Err(refuse(format!("it is nested more than {DEPTH_MAX} deep")));
    }
    // A tree is many times its text, so only a file that needs more tries has its tree copied.
    if let Ok(value) = T::deserialize(Deserializer::from(root)) {
        return Ok(value);
    }
    let root = DeTable::parse(&text).map_err(at_line)?;
    parse(root).map_err(at_line)?.map_err(|unknown| {
        Error::invalid(format!(
            "component TiKV-CDC {component}'s config file {} contained unknown configuration options: {unknown}",
            path.display(),
        ))
    })
}

/// The parser limits brackets and the dots of one key, but not the two together.
fn is_within(value: &DeValue, depth: usize) -> bool {
    let fits = |inner: &Spanned<DeValue>| depth > 0 && is_within(inner.get_ref(), depth - 1);
    match value {
        DeValue::Table(table) => table.values().all(fits),
        DeValue::Array(items) => items.iter().all(fits),
        _ => true,
    }
}

/// The value, or the full names of its unknown keys and what they may mean. Serde stops at the first
/// of those, so each is taken out in turn. TiKV-CDC matches keys in any case, so each gets a second
/// try in lower case.
fn parse<T: DeserializeOwned>(
    mut root: Spanned<DeTable>,
) -> Result<Result<T, String>, toml::de::Error> {
    let (mut unknown, mut meant) = (Vec::new(), Vec::new());
    while unknown.len() < UNKNOWN_KEYS_MAX {
        let error = match T::deserialize(Deserializer::from(root.clone())) {
            Ok(value) if unknown.is_empty() => return Ok(Ok(value)),
            Ok(_) => break,
            Err(error) => error,
        };
        let span = error.span().filter(|_| error.message().starts_with("unknown field"));
        let count = unknown.len();
        if !span.is_some_and(|span| take_out(root.get_mut(), "", span.start, &mut unknown)) {
            return Err(error);
        }
        if let Some((_, name)) = unknown[count..].last() {
            meant.extend(meant_key(name, error.message()));
        }
    }
    unknown.sort();
    let names = Vec::from_iter(unknown.into_iter().map(|(_, name)| name).take(UNKNOWN_KEYS_MAX));
    Ok(Err(names.join(", ") + &suggest::question(meant)))
}

/// The full name of the key that `unknown` is probably a slip of, going by serde's `message`.
pub fn meant_key(unknown: &str, message: &str) -> Option<String> {
    let table = &unknown[..unknown.rfind('.').map_or(0, |dot| dot + 1)];
    suggest::nearest_field(message).map(|key| format!("{table}{key}"))
}

/// Lowers or removes the key that starts at byte `at`. Returns whether there is one.
fn take_out(
    table: &mut DeTable,
    path: &str,
    at: usize,
    unknown: &mut Vec<(usize, String)>,
) -> bool {
    let Some(key) = table.keys().find(|key| key.span().start == at).cloned() else {
        return table.iter_mut().any(|(key, value)| match value.get_mut() {
            DeValue::Table(inner) => take_out(inner, &format!("{path}{key}."), at, unknown),
            _ => false,
        });
    };
    let lower = Spanned::new(key.span(), key.get_ref().to_ascii_lowercase().into());
    let is_taken = table.contains_key(&lower);
    match table.remove(&key) {
        Some(value) if is_taken => name_all(format!("{path}{key}"), at, value.get_ref(), unknown),
        Some(value) => drop(table.insert(lower, value)),
        None => {}
    }
    true
}

fn name_all(name: String, at: usize, value: &DeValue, names: &mut Vec<(usize, String)>) {
    for (key, value) in value.as_table().into_iter().flatten() {
        name_all(format!("{name}.{key}"), key.span().start, value.get_ref(), names);
    }
    names.push((at, name));
}

#[cfg(test)]
mod tests {
    use crate::manual::{assert_lists, keys_of};

    #[test]
    fn the_manual_lists_every_key() {
        assert_lists(&["Every feed's file", "A feed of keys"], keys_of::<super::FeedFile>());
    }
}
