//! `--rate-limit`.

use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Error;

/// How much may go out at once, as time at the full rate.
const BURST: Duration = Duration::from_millis(100);

/// A limit per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rate {
    Changes(u64),
    Bytes(u64),
}

/// A rate, or none, that can change while a feed runs. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Limit {
    /// Changes if positive, bytes if negative.
    rate: Arc<AtomicI64>,
    /// The end of the last wait that it caused.
    waited_until: Arc<Mutex<Option<Instant>>>,
}

/// A token bucket that goes into debt, so that a change larger than the burst still passes.
#[derive(Debug)]
pub struct Throttle {
    limit: Limit,
    /// When everything spent so far will have been paid for.
    paid_at: Instant,
}

impl Rate {
    /// One of `parts` equal shares.
    #[must_use]
    pub fn share(self, parts: u64) -> Self {
        match self {
            Self::Changes(rate) => Self::Changes(rate.div_ceil(parts)),
            Self::Bytes(rate) => Self::Bytes(rate.div_ceil(parts)),
        }
    }
}

impl Limit {
    pub fn set(&self, rate: Option<Rate>) {
        let signed = |rate: u64| i64::try_from(rate).unwrap_or(i64::MAX);
        let value = match rate {
            None => 0,
            Some(Rate::Changes(rate)) => signed(rate),
            Some(Rate::Bytes(rate)) => -signed(rate),
        };
        self.rate.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> Option<Rate> {
        match self.rate.load(Ordering::Relaxed) {
            0 => None,
            rate @ 1.. => Some(Rate::Changes(rate.unsigned_abs())),
            rate => Some(Rate::Bytes(rate.unsigned_abs())),
        }
    }

    /// Whether it has kept a change waiting at any time after `instant`.
    pub fn has_bound_since(&self, instant: Instant) -> bool {
        self.get().is_some() && self.waited_until().is_some_and(|until| until > instant)
    }

    fn waited_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.waited_until.lock().expect("no panic under this lock")
    }
}

impl From<Option<Rate>> for Limit {
    fn from(rate: Option<Rate>) -> Self {
        let limit = Self::default();
        limit.set(rate);
        limit
    }
}

impl Throttle {
    pub fn new(limit: impl Into<Limit>, now: Instant) -> Self {
        Self { limit: limit.into(), paid_at: now }
    }

    pub fn is_limited(&self) -> bool {
        self.limit.get().is_some()
    }

    /// When the next change may go, if not yet.
    #[inline]
    pub fn blocked_until(&self, now: Instant) -> Option<Instant> {
        (self.is_limited() && self.paid_at > now + BURST)
            .then(|| *self.limit.waited_until().insert(self.paid_at - BURST / 2))
    }

    /// Pays for one change of this size.
    #[inline]
    pub fn spend(&mut self, bytes: usize, now: Instant) {
        let seconds = match self.limit.get() {
            None => return,
            Some(Rate::Changes(rate)) => 1.0 / rate as f64,
            Some(Rate::Bytes(rate)) => bytes as f64 / rate as f64,
        };
        self.paid_at = self.paid_at.max(now) + Duration::from_secs_f64(seconds);
    }
}

/// A bare number counts changes. A number with a unit, such as `10MiB`, counts bytes.
impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().trim_end_matches("/s");
        let rate = if text.ends_with(['b', 'B']) {
            text.parse::<bytesize::ByteSize>().ok().map(|size| Self::Bytes(size.0))
        } else {
            text.parse().ok().map(Self::Changes)
        };
        match rate {
            None | Some(Self::Changes(0) | Self::Bytes(0)) => Err(Error::invalid(
                "a rate is changes a second, such as 5000, or bytes a second, such as 10MiB",
            )),
            Some(rate) => Ok(rate),
        }
    }
}

/// In a form that reads back as the same rate.
impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Changes(rate) => write!(f, "{rate}"),
            Self::Bytes(rate) => {
                let power = (rate.trailing_zeros() / 10).min(3);
                write!(f, "{}{}", rate >> (10 * power), ["B", "KiB", "MiB", "GiB"][power as usize])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BatchBuilder, Budget, ChangeRef, Ts};

    #[test]
    fn rates_are_read_with_and_without_a_unit() {
        assert_eq!("5000".parse(), Ok(Rate::Changes(5000)));
        assert_eq!(" 2 KiB/s".parse(), Ok(Rate::Bytes(2048)));
        for text in ["5000", "1025B", "10MiB", "2048GiB"] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
        }
        for bad in ["0", "0MiB", "-1", "fast", "1.5", "5k", ""] {
            assert!(bad.parse::<Rate>().is_err(), "{bad}");
        }
    }

    #[test]
    fn ten_seconds_let_ten_seconds_worth_through() {
        let mut builder = BatchBuilder::default();
        builder.push(ChangeRef::put(b"key", b"seven b", Ts(1)));
        let change = builder.finish(&Budget::new(1)).remove(0);
        for (rate, expected) in [(Rate::Changes(100), 1000), (Rate::Bytes(500), 500)] {
            let start = Instant::now();
            let mut throttle = Throttle::new(Some(rate), start);
            let mut now = start;
            let mut sent = 0;
            while now < start + Duration::from_secs(10) {
                throttle.spend(change.size(), now);
                sent += 1;
                now = throttle.blocked_until(now).unwrap_or(now);
            }
            assert!((expected..=expected + expected / 50).contains(&sent), "{rate:?}: {sent}");
        }
    }
}
