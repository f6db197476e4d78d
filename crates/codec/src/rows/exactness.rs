//! Values that a format's usual type cannot hold, and the modes that say what becomes of them.
//!
//! With no mode chosen, a value goes in TiCDC's type if it survives there, and otherwise stops the feed.

use spanfeed_schema::Value;

use super::RowProtocol;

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

/// For DATE, DATETIME and TIMESTAMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateMode {
    String,
    /// A day that no calendar has is null or the epoch.
    Epoch,
}

/// Why a message cannot carry a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unfit {
    /// It is not of its column's type.
    Malformed,
    NotUtf8,
    Rounded,
    Wrapped,
    NoSuchDay,
    RepeatedHour,
}

impl Unfit {
    /// What the column holds, and what to do about it.
    pub fn explain(self, protocol: RowProtocol) -> &'static str {
        match self {
            Self::Malformed => "a value that is not of its type",
            Self::NotUtf8 => {
                "text that is not UTF-8, and a message cannot carry that; leave the column out with \
                 sink.column-selectors"
            }
            Self::Rounded => {
                "a decimal that a double would round; add decimal.handling.mode=precise or \
                 decimal.handling.mode=string to the sink URI, or decimal.handling.mode=double to \
                 send it rounded"
            }
            Self::Wrapped if protocol == RowProtocol::Avro => {
                "a number that is too large for a long; add avro-bigint-unsigned-handling-mode=string \
                 to the sink URI, or avro-bigint-unsigned-handling-mode=long to send it as a \
                 negative number"
            }
            Self::Wrapped => {
                "a number that is too large for an int64; add bigint.unsigned.handling.mode=precise or \
                 bigint.unsigned.handling.mode=string to the sink URI, or \
                 bigint.unsigned.handling.mode=long to send it as a negative number"
            }
            Self::NoSuchDay => {
                "a date that no calendar has, such as 0000-00-00; add date.handling.mode=string to \
                 the sink URI, or date.handling.mode=epoch to send it as null or as 1970-01-01"
            }
            Self::RepeatedHour => {
                "a time that the feed's zone shows twice, and a consumer would take it for the \
                 earlier; use a feed in a zone without summer time, such as UTC, or add \
                 allow-ambiguous-timestamps=true to the sink URI"
            }
        }
    }
}

/// A whole number, in 64 bits with a sign.
#[inline]
pub(super) fn signed(value: Value<'_>, mode: Option<UnsignedMode>) -> Result<i64, Unfit> {
    match value {
        Value::Int(number) => Ok(number),
        Value::UInt(number) if mode == Some(UnsignedMode::Long) => Ok(number.cast_signed()),
        Value::UInt(number) => number.try_into().map_err(|_| Unfit::Wrapped),
        _ => Err(Unfit::Malformed),
    }
}
