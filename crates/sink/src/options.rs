//! What the user has told a sink.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use spanfeed_core::{Error, Mode, Result, Uri};
use spanfeed_schema::Zone;

/// A sink's URI and its feed's file. Where both have a setting, the URI wins. Either may hold secrets.
#[derive(Clone)]
pub struct Options {
    /// It remembers which parameters have been read, and [`validate`](crate::validate) refuses the rest.
    pub uri: Uri,
    pub mode: Mode,
    /// The whole file, with its keys in lower case. Whoever loaded it has refused unknown keys.
    pub file: Arc<Map<String, Value>>,
    /// The zone of a feed of tables.
    pub zone: Zone,
}

impl Options {
    /// For a URI that comes with no file.
    pub fn new(uri: Uri, mode: Mode) -> Self {
        Self { uri, mode, file: Arc::default(), zone: Zone::default() }
    }

    /// The file's value or table at `path`, such as `sink.protocol`.
    pub fn value(&self, path: &str) -> Option<&Value> {
        let mut names = path.split('.');
        let top = self.file.get(names.next()?)?;
        names.try_fold(top, |table, name| table.get(name))
    }

    /// The same as a `T`, or the default if the file lacks it.
    pub fn setting<T: DeserializeOwned + Default>(&self, path: &str) -> Result<T> {
        let Some(value) = self.value(path) else { return Ok(T::default()) };
        T::deserialize(value).map_err(|error| {
            // The library would repeat the value, which may be a secret.
            match error.to_string().rsplit_once(", expected ") {
                Some((_, expected)) => Error::invalid(format!("{path} must be {expected}")),
                None => Error::invalid(format!("{path} is not valid")),
            }
        })
    }

    /// For a sink that does not read its URI's path, where a forgotten `?` would go unnoticed.
    pub fn refuse_parameters_in_path(&self) -> Result<()> {
        if self.uri.path().contains('=') {
            // The URI is not shown, since what was meant for a parameter may be a secret.
            return Err(Error::invalid(
                "invalid sink URI: its path holds a `=`; parameters follow a `?`",
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_is_found_by_its_path_and_an_error_does_not_repeat_it() {
        let file = json!({"sink": {"protocol": "hunter2"}});
        let options = Options {
            file: Arc::new(file.as_object().unwrap().clone()),
            ..Options::new("some://".parse().unwrap(), Mode::Raw)
        };
        assert_eq!(options.setting("sink.protocol"), Ok("hunter2".to_owned()));
        assert_eq!(options.setting("sink.absent.too"), Ok(false));
        let error = options.setting::<bool>("sink.protocol").unwrap_err();
        assert_eq!(error.to_string(), "sink.protocol must be a boolean");
    }
}
