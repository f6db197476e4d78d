//! The settings that formats read.

use serde_json::{Map, Value};
use spanfeed_core::{Error, Result, Uri};

/// A sink's URI, over tables of the feed's file.
///
/// Asking for a parameter makes it known to the URI, so that [`Uri::refuse_unknown`] then refuses
/// only what nobody reads. The file's keys and their types have been checked when it was read.
#[derive(Clone)]
pub struct Options<'a> {
    pub uri: &'a Uri,
    /// The first that has a key decides.
    pub file: Vec<&'a Map<String, Value>>,
}

impl<'a> Options<'a> {
    /// For a sink without a file.
    pub fn of(uri: &'a Uri) -> Self {
        Self { uri, file: Vec::new() }
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.uri.flag(name)?.or_else(|| self.file_flag(name)))
    }

    /// False unless it is given.
    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.flag(name)? == Some(true))
    }

    /// A key that no URI has. Dots in `path` lead into tables.
    pub fn file_flag(&self, path: &str) -> Option<bool> {
        self.in_file(path)?.as_bool()
    }

    /// The same for a text.
    pub fn file_text(&self, path: &str) -> Option<&'a str> {
        self.in_file(path)?.as_str()
    }

    /// Without the space around it. The peers write an absent text into their files as an empty one.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        let text = self.uri.get(name).or_else(|| self.in_file(name)?.as_str())?.trim();
        (!text.is_empty()).then_some(text)
    }

    /// A text in lower case.
    pub fn word(&self, name: &str) -> Option<String> {
        self.text(name).map(str::to_ascii_lowercase)
    }

    pub fn integer(&self, name: &str) -> Result<Option<i64>> {
        let in_uri = self.uri.read(name, "a whole number", |text| text.parse().ok())?;
        Ok(in_uri.or_else(|| self.in_file(name)?.as_i64()))
    }

    /// What `choices` has for the word that is given.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.word(name) else { return Ok(None) };
        if let Some((_, chosen)) = choices.iter().find(|(word, _)| *word == given) {
            return Ok(Some(*chosen));
        }
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word));
        Err(Error::invalid(format!("{name} must be {}", words.join(" or "))))
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.uri.get(name).is_some() || self.in_file(name).is_some()
    }

    fn in_file(&self, path: &str) -> Option<&'a Value> {
        self.file.iter().find_map(|table| {
            let mut names = path.split('.');
            let outermost = table.get(names.next()?)?;
            names.try_fold(outermost, |table, name| table.get(name)).filter(|it| !it.is_null())
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_uri_wins_and_then_the_first_table_that_has_the_key() {
        let uri = "sink://?a=false&mode=Two&inner.c=false".parse().unwrap();
        let first = json!({"a": true, "n": 1, "b": null, "blank": " "});
        let second = json!({"b": true, "n": 2, "inner": {"c": true}});
        let file = Vec::from_iter([&first, &second].map(|table| table.as_object().unwrap()));
        let options = Options { uri: &uri, file };
        assert_eq!(
            ["a", "b", "d"].map(|it| options.flag(it).unwrap()),
            [Some(false), Some(true), None]
        );
        assert_eq!(options.integer("n"), Ok(Some(1)));
        assert_eq!(options.text("blank"), None);
        assert_eq!(options.choice("mode", &[("one", 1), ("two", 2)]), Ok(Some(2)));
        let error = options.choice("mode", &[("a", 1), ("b", 2)]).unwrap_err();
        assert_eq!(error.to_string(), "mode must be a or b");

        assert_eq!(options.file_flag("inner.c"), Some(true));
        assert_eq!(uri.unknown(), ["inner.c"]);
    }
}
