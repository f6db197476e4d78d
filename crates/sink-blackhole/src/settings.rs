//! The sink's options, read in one place for validation and for use.

use std::sync::Arc;

use spanfeed_core::{Mode, Result};
use spanfeed_messages::{Dialect, RowSettings};
use spanfeed_sink::Options;

/// It has no table of its own in the feed's file, so a format reads the URI and then `[sink]`.
const DIALECT: Dialect =
    Dialect { name: "blackhole", tables: &[], size_setting: "size limit", routing_hash: None };

pub(crate) struct Settings {
    /// `None` unless rows are to be encoded.
    pub format: Option<Arc<RowSettings>>,
}

impl Settings {
    /// A parameter that is not asked for here is refused as unknown.
    pub fn read(options: &Options) -> Result<Self> {
        // A `protocol` in the file alone is meant for the sink that this one stands in for.
        let has_protocol = options.uri.get("protocol").is_some();
        if !has_protocol || options.mode != Mode::Table {
            return Ok(Self { format: None });
        }
        Ok(Self { format: Some(Arc::new(RowSettings::read(DIALECT, options)?)) })
    }
}
