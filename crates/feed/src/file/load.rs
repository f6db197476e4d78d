//! Reads a feed's file from a path, or from the JSON that a cluster stores.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use spanfeed_core::{Error, Mode, Result};

use super::feed_file::FeedFile;
use super::json::lower_names;
use super::keys::KeysFile;
use super::rule_files::expand_rule_files;
use super::tables;
use super::toml_file::TomlFile;

const COMPONENT: &str = "changefeed";

/// With no `path`, every setting has its default. `zone` stands in for the file's `time-zone`.
pub fn load(mode: Mode, path: Option<&Path>, zone: Option<&str>) -> Result<FeedFile> {
    let Some(path) = path else { return from_json(mode, Map::new(), zone) };
    let file = TomlFile::read(COMPONENT, path)?;
    let as_tables = || {
        let mut settings = lower_names(file.parse()?);
        expand_rule_files(&mut settings)
            .and_then(|()| from_json(Mode::Table, settings, zone))
            .map_err(|error| error.context(format_args!("config file {}", path.display())))
    };
    if mode == Mode::Table {
        return as_tables();
    }
    match file.parse::<KeysFile>() {
        Ok(keys) => Ok(keys.into_feed_file(lower_names(file.parse()?))),
        Err(error) if as_tables().is_ok() => Err(Error::invalid(format!(
            "{error} (it is a file for tables, which need --mode table)"
        ))),
        Err(error) => Err(error),
    }
}

/// `settings` are named in lower case. `zone` stands in for their `time-zone`.
pub fn from_json(
    mode: Mode,
    mut settings: Map<String, Value>,
    zone: Option<&str>,
) -> Result<FeedFile> {
    if mode != Mode::Table {
        let keys = KeysFile::deserialize(&settings);
        return Ok(keys
            .map_err(|error| Error::invalid(error.to_string()))?
            .into_feed_file(settings));
    }
    if let Some(zone) = zone {
        settings.insert("time-zone".into(), zone.into());
    }
    tables::read(settings)
}

/// The file as a request carries it. Nothing checks its keys.
pub fn read_json(path: &Path) -> Result<Map<String, Value>> {
    let mut settings = lower_names(TomlFile::read(COMPONENT, path)?.parse()?);
    expand_rule_files(&mut settings)?;
    Ok(settings)
}
