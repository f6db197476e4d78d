//! Reads a TOML file as TiKV-CDC does. An error names a line and never shows it, since it may hold a
//! password.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use spanfeed_core::{Error, Result, suggest, text_file};
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

const FILE_BYTES_MAX: u64 = 1 << 20;
/// Each costs a pass over the file.
const UNKNOWN_KEYS_MAX: usize = 64;
/// Of tables and arrays. Readers recurse, and that of a cluster's records gives up at 128.
pub const DEPTH_MAX: usize = 32;

/// The text of a file. It is read once, since it may be a pipe.
pub struct TomlFile<'a> {
    /// TiKV-CDC's name for what the file configures.
    component: &'static str,
    path: &'a Path,
    text: String,
}

impl<'a> TomlFile<'a> {
    pub fn read(component: &'static str, path: &'a Path) -> Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| invalid(path, error))?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(invalid(path, "it is larger than 1 MiB"));
        }
        // UTF-16 without its mark can pass for UTF-8 that is full of zeros.
        let Some(text) = text_file::decode(&bytes).filter(|text| !text.contains('\0')) else {
            let why = "it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8";
            return Err(invalid(path, why));
        };
        Ok(Self { component, path, text: text.into_owned() })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let at_line = |error| self.error_at_line(&error);
        let root = DeTable::parse(&self.text).map_err(at_line)?;
        if !root.get_ref().values().all(|value| is_within(value.get_ref(), DEPTH_MAX)) {
            return Err(invalid(
                self.path,
                format_args!("it is nested more than {DEPTH_MAX} deep"),
            ));
        }
        // A tree is many times its text, so only a file that needs more tries has its tree copied.
        if let Ok(value) = T::deserialize(Deserializer::from(root)) {
            return Ok(value);
        }
        let root = DeTable::parse(&self.text).map_err(at_line)?;
        parse(root).map_err(at_line)?.map_err(|unknown| {
            Error::invalid(format!(
                "component TiKV-CDC {}'s config file {} contained unknown configuration options: {unknown}",
                self.component,
                self.path.display(),
            ))
        })
    }

    fn error_at_line(&self, error: &toml::de::Error) -> Error {
        let before = error.span().and_then(|span| self.text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        invalid(self.path, format_args!("line {line}: {}", error.message().replace('\n', "; ")))
    }
}

fn invalid(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("config file {}: {why}", path.display()))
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
    let mut unknown = Vec::new();
    let mut meant = Vec::new();
    while unknown.len() < UNKNOWN_KEYS_MAX {
        let error = match T::deserialize(Deserializer::from(root.clone())) {
            Ok(value) if unknown.is_empty() => return Ok(Ok(value)),
            Ok(_) => break,
            Err(error) => error,
        };
        let count = unknown.len();
        let is_taken_out = error.message().starts_with("unknown field")
            && error.span().is_some_and(|at| take_out(root.get_mut(), "", at.start, &mut unknown));
        if !is_taken_out {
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
    use super::*;

    #[derive(Debug, Default, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Sample {
        count: u32,
    }

    fn parse(text: &str) -> Result<u32, String> {
        let file = TomlFile { component: "test", path: Path::new("f"), text: text.into() };
        file.parse::<Sample>().map(|sample| sample.count).map_err(|error| error.to_string())
    }

    #[test]
    fn a_key_matches_in_any_case() {
        assert_eq!(parse("COUNT = 3"), Ok(3));
    }

    #[test]
    fn every_unknown_key_is_named() {
        let error = parse("size = 1\n[other]\nkey = 2").unwrap_err();
        assert!(error.contains("options: size, other, other.key"), "{error}");
    }

    #[test]
    fn an_error_names_its_line() {
        let error = parse("\ncount = -1").unwrap_err();
        assert!(error.starts_with("config file f: line 2: "), "{error}");
    }
}
