//! Values that a format's usual type cannot hold, and the modes that say what becomes of them.
//!
//! With no mode chosen, a value goes in TiCDC's type if it survives there, and otherwise stops the feed.

use spanfeed_schema::{Column, Flags, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMode {
    /// The unscaled number, as bytes.
    Precise,
    String,
    /// The nearest double.
    Double,
}

/// For BIGINT UNSIGNED.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsignedMode {
    /// A decimal without a fraction.
    Precise,
    String,
    /// Values from 2^63 are negative.
    Long,
}

/// What a column holds that a message cannot carry, and what to do about it.
pub type Unfit = &'static str;

pub const MALFORMED: Unfit = "a value that is not of its type";
pub const NOT_UTF8: Unfit = "text that is not UTF-8, and a message cannot carry that; leave the column \
    out with sink.column-selectors";
pub const REPEATED_HOUR: Unfit = "a time that the feed's zone shows twice, and a consumer would take it \
    for the earlier; use a feed in a zone without summer time, such as UTC, or add \
    allow-ambiguous-timestamps=true to the sink URI";

/// A whole number, in 64 bits with a sign.
#[inline]
pub fn signed(
    value: Value<'_>,
    mode: Option<UnsignedMode>,
    too_large: Unfit,
) -> Result<i64, Unfit> {
    match value {
        Value::Int(number) => Ok(number),
        Value::UInt(number) if mode == Some(UnsignedMode::Long) => Ok(number.cast_signed()),
        Value::UInt(number) => number.try_into().map_err(|_| too_large),
        _ => Err(MALFORMED),
    }
}

/// The default that a schema states. Kafka Connect reads a null as its field's default, so a nullable
/// column has none unless the user asks.
#[inline]
pub fn stated_default(column: &Column, states_nullable_defaults: bool) -> Option<&str> {
    if column.has(Flags::NULLABLE) && !states_nullable_defaults {
        return None;
    }
    column.default.as_deref()
}
