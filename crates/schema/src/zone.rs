//! The time zone that a feed shows TIMESTAMP values in.

use jiff::civil;
use jiff::tz::{Offset, TimeZone};
use spanfeed_core::{Error, Result, Ts};

use crate::column::{Column, ColumnType};
use crate::value::Value;

/// The default is UTC.
#[derive(Clone, Debug, Default)]
pub struct Zone(Option<TimeZone>);

impl Zone {
    /// An IANA name, or an offset such as `+08:00`. Nothing, `system` and `local` mean the machine's.
    pub fn named(name: &str) -> Result<Self> {
        let name = name.trim();
        let zone = if Self::is_machines(name) {
            Ok(TimeZone::system())
        } else {
            jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name)
        };
        let zone = zone.map_err(|_| Error::invalid(format!("invalid timezone: {name}")))?;
        let is_utc = matches!(zone.iana_name(), Some("UTC" | "Etc/UTC")) || zone.is_unknown();
        Ok(Self((!is_utc).then_some(zone)))
    }

    /// Whether `name` stands for the zone of whichever machine reads it.
    pub fn is_machines(name: &str) -> bool {
        ["", "system", "local"].iter().any(|own| name.trim().eq_ignore_ascii_case(own))
    }

    /// A name that means this zone on every machine.
    pub fn id(&self) -> Result<String> {
        let Some(zone) = &self.0 else { return Ok("UTC".into()) };
        if let Ok(name) = jiff::fmt::temporal::DateTimePrinter::new().time_zone_to_string(zone) {
            return Ok(name);
        }
        // A copy of a zone's file, as containers have in /etc/localtime, does not hold its name.
        let offsets = |zone: &TimeZone| {
            let changes = zone.following(jiff::Timestamp::UNIX_EPOCH);
            let changes = changes.take_while(|it| it.timestamp().as_second() <= i32::MAX.into());
            let changes = Vec::from_iter(changes.map(|it| (it.timestamp(), it.offset())));
            (zone.to_offset(jiff::Timestamp::UNIX_EPOCH), changes)
        };
        let wanted = offsets(zone);
        let zones = jiff::tz::db();
        let mut names = zones.available().map(|name| name.to_string());
        names.find(|name| zones.get(name).is_ok_and(|it| offsets(&it) == wanted)).ok_or_else(|| {
            Error::invalid("this machine's time zone has no name that can be stored; give --tz")
        })
    }

    /// A value as this zone shows it.
    #[inline]
    pub fn show<'a>(&self, column: &Column, value: Value<'a>) -> Value<'a> {
        self.shift(column, value, |zone, utc| {
            Some(zone.to_datetime(Offset::UTC.to_timestamp(utc).ok()?))
        })
    }

    /// The reverse. A time that the clocks show twice is taken for the earlier.
    pub fn read<'a>(&self, column: &Column, shown: Value<'a>) -> Value<'a> {
        self.shift(column, shown, |zone, local| {
            Some(Offset::UTC.to_datetime(zone.to_timestamp(local).ok()?))
        })
    }

    /// Its offset at `ts`, as `+08:00`.
    pub fn offset_at(&self, ts: Ts) -> String {
        self.clock_at(ts).strftime("%:z").to_string()
    }

    /// `None` for UTC, and for an offset.
    pub fn name(&self) -> Option<String> {
        self.0.as_ref()?.iana_name().map(String::from)
    }

    /// Its date at `ts`, as text.
    pub fn date_at(&self, ts: Ts) -> String {
        self.clock_at(ts).strftime("%F").to_string()
    }

    fn clock_at(&self, ts: Ts) -> jiff::Zoned {
        let instant = jiff::Timestamp::from_millisecond(ts.unix_ms() as i64).unwrap_or_default();
        instant.to_zoned(self.0.clone().unwrap_or(TimeZone::UTC))
    }

    /// The zero TIMESTAMP is the same in every zone.
    #[inline]
    fn shift<'a>(
        &self,
        column: &Column,
        value: Value<'a>,
        shift: fn(&TimeZone, civil::DateTime) -> Option<civil::DateTime>,
    ) -> Value<'a> {
        if let Some(zone) = &self.0
            && column.kind == ColumnType::Timestamp
            && let Value::DateTime(date_time) = value
            && let Some(shifted) = date_time.civil().and_then(|civil| shift(zone, civil))
            && let Some(shifted) = date_time.moved_to(shifted)
        {
            return Value::DateTime(shifted);
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_timestamp_moves_and_it_keeps_its_fraction() {
        let zone = Zone::named("-08:00").unwrap();
        for (kind, utc, shown) in [
            (ColumnType::Timestamp, "2024-01-01 07:00:00.50", "2023-12-31 23:00:00.50"),
            (ColumnType::Timestamp, "0000-00-00 00:00:00", "0000-00-00 00:00:00"),
            (ColumnType::Datetime, "2024-01-01 07:00:00", "2024-01-01 07:00:00"),
        ] {
            let column = Column { kind, ..Column::default() };
            let value = Value::from_text(&column, utc.as_bytes());
            assert_eq!(zone.show(&column, value).to_text(), shown.as_bytes());
            assert_eq!(zone.read(&column, zone.show(&column, value)), value);
        }
    }
}
