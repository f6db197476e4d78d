//! The shared flags, as the fields of a request to a cluster.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use clap::ValueEnum;
use spanfeed_api::shapes::{FeedRequest, FilterRequest};
use spanfeed_core::Result;
use spanfeed_core::key::{Format, Readable};

use super::{ChangeArgs, KeyArgs};
use crate::config::{self, FeedFile};

impl KeyArgs {
    pub fn request(&self, is_update: bool) -> Result<FeedRequest> {
        let path = self.config.as_deref();
        // The first reading checks the file, and its errors name lines.
        let check = |mode| FeedFile::load(mode, path, None);
        // An update need not repeat the mode.
        check(self.mode()).or_else(|error| {
            if is_update && self.mode.is_none() {
                check(spanfeed_core::Mode::Table).or(Err(error))
            } else {
                Err(error)
            }
        })?;
        let [format, start_key, end_key] =
            spell(&name(&self.format), &self.start_key, &self.end_key)?;
        Ok(FeedRequest {
            mode: self.mode.as_ref().map(name).unwrap_or_default(),
            timezone: self.tz.clone().unwrap_or_default(),
            keyspace: self.keyspace.clone().unwrap_or_default(),
            format,
            start_key,
            end_key,
            filter: FilterRequest {
                key_prefix: self.key_prefix.clone(),
                key_pattern: self.key_pattern.clone(),
                value_pattern: self.value_pattern.clone(),
                on_mismatch: self.on_mismatch.as_ref().map(name),
            },
            config: path.map(config::read).transpose()?,
            ..FeedRequest::default()
        })
    }
}

impl ChangeArgs {
    /// Leaves the times to the caller, who has the source's clock.
    pub fn fill(&self, request: &mut FeedRequest) {
        request.copy = self.copy;
        request.delivery = self.delivery.as_ref().map(name).unwrap_or_default();
    }
}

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
