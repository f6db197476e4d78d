//! PD timestamps.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const LOGICAL_BITS: u32 = 18;
const CLOCK_SKEW_MAX: Duration = Duration::from_secs(3);

/// A PD timestamp: Unix milliseconds above an 18-bit counter.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize,
)]
pub struct Ts(pub u64);

impl Ts {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub fn from_parts(unix_ms: u64, logical: u64) -> Self {
        Self(unix_ms.saturating_mul(1 << LOGICAL_BITS).saturating_add(logical))
    }

    pub fn unix_ms(self) -> u64 {
        self.0 >> LOGICAL_BITS
    }

    pub fn unix_secs(self) -> u64 {
        self.unix_ms() / 1000
    }

    /// The timestamp just below this one.
    #[must_use]
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    #[must_use]
    #[inline]
    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(Self::span_of(duration)))
    }

    #[must_use]
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(Self::span_of(duration)))
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.unix_ms().saturating_sub(earlier.unix_ms()))
    }

    /// The instant in RFC 3339 form, in UTC.
    pub fn time(self) -> impl fmt::Display {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.unix_ms()))
    }

    /// The number and the instant, for messages.
    pub fn described(self) -> String {
        format!("{self} ({})", self.time())
    }

    /// Refuses a number that is surely Unix time, which as a ts would lie in 1970 or after 2150.
    pub fn from_user(number: u64) -> Result<Self> {
        let unit = match number {
            100_000_000..100_000_000_000 => "seconds",
            100_000_000_000..100_000_000_000_000 => "milliseconds",
            100_000_000_000_000..10_000_000_000_000_000 => "microseconds",
            1_500_000_000_000_000_000..4_000_000_000_000_000_000 => "nanoseconds",
            _ => return Ok(Self(number)),
        };
        Err(Error::invalid(format!(
            "as a ts, {number} means {}, and it looks like Unix {unit}; a ts is Unix milliseconds times \
             262144",
            Self(number).time()
        )))
    }

    /// Refuses a start that lies after `now`, beyond what clocks in step may differ by.
    pub fn refuse_future_start(self, now: Self) -> Result<()> {
        if self <= now.plus(CLOCK_SKEW_MAX) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the start ts {} lies in the future, and changes until then would be skipped; the source's \
             clock reads {}",
            self.described(),
            now.time()
        )))
    }

    fn span_of(duration: Duration) -> u64 {
        Self::from_parts(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX), 0).0
    }
}

impl fmt::Display for Ts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_timestamp_splits_into_its_parts() {
        let ts = Ts::from_parts(1_798_169_465_243, 1);
        assert_eq!(ts, Ts(471_379_336_296_660_993));
        assert_eq!(ts.time().to_string(), "2026-12-25T03:31:05.243Z");
    }

    #[test]
    fn unix_time_does_not_pass_for_a_ts() {
        for scale in [1, 1000, 1_000_000, 1_000_000_000] {
            assert!(Ts::from_user(1_798_169_465 * scale).is_err(), "{scale}");
        }
        for number in [1, 471_379_336_296_660_993, i64::MAX as u64, u64::MAX] {
            assert_eq!(Ts::from_user(number), Ok(Ts(number)));
        }
    }

    #[test]
    fn arithmetic_saturates_and_every_value_prints() {
        assert_eq!(Ts(5).minus(Duration::MAX), Ts::ZERO);
        assert_eq!(Ts(5).plus(Duration::MAX), Ts::MAX);
        assert!(Ts::MAX.time().to_string().starts_with("4199-"));
    }
}
