//! The values of flags, as a request to a cluster spells them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use clap::ValueEnum;
use spanfeed_core::Result;
use spanfeed_core::key::{Format, Readable};

/// A format and two keys that JSON can hold: keys that are not UTF-8 are escaped.
pub fn spell(format: &str, start: &OsStr, end: &OsStr) -> Result<[String; 3]> {
    let bytes = match (start.to_str().zip(end.to_str()), format) {
        (Some((start, end)), _) => return Ok([format, start, end].map(str::to_owned)),
        (None, "raw") => Format::Raw,
        (None, "escaped") => Format::Escaped,
        (None, _) => Format::Hex,
    };
    let escape = |key: &OsStr| bytes.decode(key.as_bytes()).map(|key| Readable(&key).to_string());
    Ok(["escaped".into(), escape(start)?, escape(end)?])
}

/// The word that was typed, in lower case.
pub fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}
