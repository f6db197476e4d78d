//! Durations as people type them.

use std::time::Duration;

use crate::{Error, Result};

/// 10,000 years: longer than any ts spans, and still safe to add to an instant.
const LONGEST: Duration = Duration::from_secs(10_000 * 31_557_600);

/// Reads `90s`, `1.5h` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let mut rest = text.trim();
    let mut sum = Duration::ZERO;
    // The library panics on some sums that overflow, so it gets one term at a time.
    loop {
        let unit = rest.trim_start_matches(|c: char| !c.is_alphabetic());
        let (term, after) =
            rest.split_at(rest.len() - unit.trim_start_matches(char::is_alphabetic).len());
        let term = humantime::parse_duration(term)
            .map_err(|_| Error::invalid("expected a duration such as 90s or 1h30m"))?;
        rest = after;
        sum = sum.saturating_add(term);
        if rest.is_empty() {
            return Ok(sum.min(LONGEST));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_add_up() {
        let ms = |text| parse_duration(text).ok().map(|duration| duration.as_millis());
        assert_eq!(
            ["0", " 1.5s ", "1m30s", "1s 2000µs"].map(ms),
            [0, 1500, 90_000, 1002].map(Some)
        );
        assert_eq!(["", "5", "s", "1m30", "-1s", "1s,"].map(ms), [None; 6]);
    }

    #[test]
    fn a_sum_that_overflows_is_for_ever_and_no_panic() {
        for text in ["18446744073709551615s 1000ms", "500000000000y"] {
            assert_eq!(parse_duration(text), Ok(LONGEST));
        }
    }
}
