//! Which changes a feed keeps.

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::key::Format;
use crate::{ChangeRef, Error, Op, Result, Span, pattern};

/// The `[filter]` table, as written. An empty string sets no condition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct FilterConfig {
    pub key_prefix: String,
    pub key_pattern: String,
    pub value_pattern: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_mismatch: Option<OnMismatch>,
}

/// What becomes of a put whose value fails `value-pattern`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnMismatch {
    /// The sink keeps whatever it had for the key, even a value that the source has deleted.
    Drop,
    #[default]
    Delete,
}

/// A compiled [`FilterConfig`]. The default keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    key_prefix: Vec<u8>,
    key_pattern: Option<Regex>,
    value_pattern: Option<Regex>,
    on_mismatch: OnMismatch,
    key_shape: Option<fn(&[u8]) -> bool>,
}

impl Filter {
    /// Keeps the keys that pass `test`.
    pub fn of_keys(test: fn(&[u8]) -> bool) -> Self {
        Self { key_shape: Some(test), ..Self::default() }
    }

    pub fn new(config: &FilterConfig) -> Result<Self> {
        let compile = |name: &str, text: &str| {
            let compiled = (!text.is_empty()).then(|| pattern::compile(text)).transpose();
            compiled.map_err(|cause| Error::invalid(format!("invalid {name}: {cause}")))
        };
        Ok(Self {
            key_prefix: Format::Escaped
                .decode(config.key_prefix.as_bytes())
                .map_err(|error| error.context("invalid key-prefix"))?,
            key_pattern: compile("key-pattern", &config.key_pattern)?,
            value_pattern: compile("value-pattern", &config.value_pattern)?,
            on_mismatch: config.on_mismatch.unwrap_or_default(),
            key_shape: None,
        })
    }

    #[must_use]
    pub fn with_on_mismatch(self, on_mismatch: OnMismatch) -> Self {
        Self { on_mismatch, ..self }
    }

    /// The keys of `range` that the prefix lets through. No others need to be read.
    pub fn narrow(&self, range: &Span) -> Result<Span> {
        range
            .intersect(&Span::with_prefix(&self.key_prefix))
            .ok_or_else(|| Error::invalid("invalid key-prefix: no key in the range starts with it"))
    }

    /// Whether anything with the prefix can be dropped or altered.
    pub fn has_patterns(&self) -> bool {
        self.key_pattern.is_some() || self.value_pattern.is_some()
    }

    #[inline]
    pub fn keeps_key(&self, key: &[u8]) -> bool {
        // See `Span::contains` for why the empty case is apart.
        (self.key_prefix.is_empty() || key.starts_with(&self.key_prefix))
            && self.key_shape.is_none_or(|test| test(key))
            && self.key_pattern.as_ref().is_none_or(|pattern| pattern.is_match(key))
    }

    /// The change that the sink should get in place of `change`, if any.
    #[inline]
    pub fn apply<'a>(&self, change: ChangeRef<'a>) -> Option<ChangeRef<'a>> {
        if !self.keeps_key(change.key) {
            return None;
        }
        let matches = |pattern: &Regex| pattern.is_match(change.value);
        if change.op == Op::Delete || self.value_pattern.as_ref().is_none_or(matches) {
            return Some(change);
        }
        let delete = ChangeRef { op: Op::Delete, value: &[], expires_at: 0, ..change };
        (self.on_mismatch == OnMismatch::Delete).then_some(delete)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ts;

    #[test]
    fn keys_bind_every_change_and_values_only_puts() {
        let mut config = FilterConfig {
            key_prefix: r"k\x00".into(),
            key_pattern: "7$".into(),
            value_pattern: "^yes".into(),
            on_mismatch: Some(OnMismatch::Drop),
        };
        let filter = Filter::new(&config).unwrap();
        let yes = ChangeRef::put(b"k\x007", b"yes", Ts(1));
        let no = ChangeRef::put(b"k\x007", b"no", Ts(1));
        let delete = ChangeRef::delete(b"k\x007", Ts(1));
        assert_eq!([yes, no, delete].map(|c| filter.apply(c)), [Some(yes), None, Some(delete)]);
        assert_eq!(filter.apply(ChangeRef::delete(b"k\x008", Ts(1))), None);
        assert_eq!(filter.apply(ChangeRef::delete(b"k7", Ts(1))), None);

        config.on_mismatch = None;
        assert_eq!(Filter::new(&config).unwrap().apply(no), Some(delete));
    }
}
