//! The options of `debezium`.

use spanfeed_core::Result;

use crate::options::Options;
use crate::rows::exactness::{DecimalMode, UnsignedMode};
use crate::rows::format::refuse_flag;

const DECIMAL_MODES: [(&str, DecimalMode); 3] = [
    ("precise", DecimalMode::Precise),
    ("string", DecimalMode::String),
    ("double", DecimalMode::Double),
];
const UNSIGNED_MODES: [(&str, UnsignedMode); 3] = [
    ("precise", UnsignedMode::Precise),
    ("string", UnsignedMode::String),
    ("long", UnsignedMode::Long),
];
const DATE_MODES: [(&str, DateMode); 2] =
    [("string", DateMode::String), ("epoch", DateMode::Epoch)];

#[derive(Clone, Copy)]
pub struct Debezium {
    pub extension: bool,
    pub has_ddl: bool,
    pub has_old_values: bool,
    pub has_schema: bool,
    pub decimal_mode: Option<DecimalMode>,
    pub unsigned_mode: Option<UnsignedMode>,
    pub date_mode: Option<DateMode>,
    /// The years 0 to 99 are sent as 1970 to 2069.
    pub adjusts_years: bool,
    pub states_nullable_defaults: bool,
}

/// For DATE, DATETIME and TIMESTAMP.
#[derive(Clone, Copy)]
pub enum DateMode {
    String,
    /// A day that no calendar has is null or the epoch.
    Epoch,
}

impl Debezium {
    pub fn read(options: &Options<'_>) -> Result<Self> {
        refuse_flag(options, "debezium-include-start-ts")?;
        let extension = options.is_on("enable-tidb-extension")?;
        Ok(Self {
            extension,
            // Debezium keeps DDL in a topic of its own, so its decoders expect only rows.
            has_ddl: options.flag("include.schema.changes")?.unwrap_or(extension),
            has_old_values: options.file_flag("debezium.output-old-value").unwrap_or(true),
            has_schema: !options.is_on("debezium-disable-schema")?,
            decimal_mode: options.choice("decimal.handling.mode", &DECIMAL_MODES)?,
            unsigned_mode: options.choice("bigint.unsigned.handling.mode", &UNSIGNED_MODES)?,
            date_mode: options.choice("date.handling.mode", &DATE_MODES)?,
            adjusts_years: options.is_on("enable.time.adjuster")?,
            states_nullable_defaults: options.flag("ignore.default.for.nullables")? == Some(false),
        })
    }
}
