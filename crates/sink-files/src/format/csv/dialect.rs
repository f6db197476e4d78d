//! `[sink.csv]`. A choice under which two values would be spelt alike is refused.

use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Result};
use spanfeed_sink::Options;

use crate::config::CsvConfig;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Dialect {
    pub delimiter: String,
    /// One byte. If it is empty, backslashes escape what would end a cell.
    pub quote: String,
    pub null: String,
    pub terminator: String,
    pub binary_encoding_method: BinaryEncoding,
    pub include_commit_ts: bool,
    pub output_old_value: bool,
    pub output_handle_key: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum BinaryEncoding {
    Base64,
    Hex,
}

impl Dialect {
    pub fn read(options: &Options, terminator: &str) -> Result<Self> {
        let uri = &options.uri;
        let config: CsvConfig = options.setting("sink.csv")?;
        let text = |name, in_file: &Option<String>, default| {
            uri.get(name).or(in_file.as_deref()).unwrap_or(default).to_owned()
        };
        let method = uri.get("binary-encoding-method").unwrap_or(&config.binary_encoding_method);
        let binary_encoding_method = match method {
            "" | "base64" => BinaryEncoding::Base64,
            "hex" => BinaryEncoding::Hex,
            _ => return Err(Error::invalid("binary-encoding-method must be base64 or hex")),
        };
        Ok(Self {
            delimiter: text("delimiter", &config.delimiter, ","),
            quote: text("quote", &config.quote, "\""),
            null: text("null", &config.null, "\\N"),
            terminator: terminator.into(),
            binary_encoding_method,
            include_commit_ts: uri.flag("include-commit-ts")?.unwrap_or(config.include_commit_ts),
            output_old_value: uri.flag("output-old-value")?.unwrap_or(config.output_old_value),
            output_handle_key: uri.flag("output-handle-key")?.unwrap_or(config.output_handle_key),
        })
    }

    pub fn checked(self) -> Result<Self> {
        let Self { delimiter, quote, null, .. } = &self;
        let is_in_bare_cells = |it: char| it.is_ascii_alphanumeric() || ".+-\\\r\n".contains(it);
        let problem = if !(1..=3).contains(&delimiter.len()) {
            "delimiter must have from one to three bytes"
        } else if quote.len() > 1 {
            "quote must be one byte, or empty"
        } else if delimiter.contains(is_in_bare_cells) || quote.contains(is_in_bare_cells) {
            "delimiter and quote must hold no letter, digit, sign, point, backslash or line end"
        } else if quote.contains(|it| delimiter.contains(it)) {
            "delimiter must not hold the quote"
        } else if quote.is_empty() && !delimiter.is_ascii() {
            "delimiter must be ASCII if quote is empty"
        } else if null
            .contains(|it| delimiter.contains(it) || quote.contains(it) || "\r\n".contains(it))
        {
            "null must hold no part of the delimiter, no quote and no line end"
        } else if null.starts_with(|it: char| it.is_ascii_digit() || it == '-')
            || null.ends_with('\\')
        {
            "null must not begin as a number does, nor end with a backslash"
        } else {
            return Ok(self);
        };
        Err(Error::invalid(format!("sink.csv: {problem}")))
    }

    #[inline]
    pub fn quote(&self) -> Option<u8> {
        self.quote.bytes().next()
    }
}
