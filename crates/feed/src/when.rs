//! Timestamps as people type them.

use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use spanfeed_core::{Error, Ts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// `0`, which TiKV-CDC reads as "not given".
    Unset,
    At(Ts),
    Ago(Duration),
    In(Duration),
}

impl When {
    /// `now` is PD's time.
    pub fn resolve(self, now: Ts) -> Option<Ts> {
        match self {
            Self::Unset => None,
            Self::At(ts) => Some(ts),
            Self::Ago(duration) => Some(now.minus(duration).max(Ts(1))),
            Self::In(duration) => Some(now.plus(duration)),
        }
    }
}

impl FromStr for When {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let duration = |sign| spanfeed_core::parse_duration(text.strip_prefix(sign)?).ok();
        let when = match text.parse() {
            Ok(0) => Some(Self::Unset),
            Ok(ts) if !text.starts_with('+') => Some(Self::At(Ts::from_user(ts)?)),
            _ if text.eq_ignore_ascii_case("now") => Some(Self::Ago(Duration::ZERO)),
            _ => duration('-')
                .map(Self::Ago)
                .or(duration('+').map(Self::In))
                .or_else(|| date(text).map(Self::At)),
        };
        when.ok_or_else(|| Error::invalid("expected a ts, a date and time such as \"2026-03-01 14:30:00\" or 2026-03-01T14:30:00Z, or an offset such as -10m"))
    }
}

/// Without an offset it is in the machine's time zone, and must name exactly one instant there.
fn date(text: &str) -> Option<Ts> {
    let local = || TimeZone::system().to_ambiguous_timestamp(text.parse().ok()?).unambiguous().ok();
    let instant = text.parse::<jiff::Timestamp>().ok().or_else(local)?;
    u64::try_from(instant.as_millisecond())
        .ok()
        .filter(|&unix_ms| unix_ms > 0)
        .map(|unix_ms| Ts::from_parts(unix_ms, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_its_ts() {
        let now = Ts::from_parts(1_798_169_465_000, 0);
        let read = |text: &str| text.parse::<When>().map(|when| when.resolve(now));
        assert_eq!(read(" 471379336296660993 "), Ok(Some(Ts(471_379_336_296_660_993))));
        assert_eq!(read("0"), Ok(None));
        for text in ["-10m", "2026-12-25T03:21:05Z", "2026-12-25 05:21:05+02:00"] {
            assert_eq!(read(text), Ok(Some(now.minus(Duration::from_secs(600)))), "{text}");
        }
        for text in [
            "",
            "10m",
            "-10",
            "+10",
            "yesterday",
            "1798169465",
            "2027-02-31 10:00",
            "01/02/2026",
            "1960-01-01T00:00:00Z",
            "99999999999999999999",
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
