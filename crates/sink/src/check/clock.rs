//! A server's clock, against this machine's.

use jiff::Timestamp;
use spanfeed_core::Result;

use super::report::Report;

const SKEW_MS_MAX: u64 = 2000;

/// `reading` gives Unix milliseconds. The time that it takes counts in the server's favour.
pub async fn check(report: &Report, name: &str, reading: impl Future<Output = Result<u64>>) {
    let before = Timestamp::now().as_millisecond();
    let Some(theirs) = report.attempt(name, "look at the server's log", reading).await else {
        return;
    };
    let theirs = theirs.cast_signed();
    let after = Timestamp::now().as_millisecond().max(before);
    let skew_ms = theirs - theirs.clamp(before, after);
    if skew_ms.unsigned_abs() <= SKEW_MS_MAX {
        return report.pass(name, "within 2 s of this machine's");
    }
    let seconds = skew_ms.abs() as f64 / 1000.0;
    let side = if skew_ms > 0 { "ahead of" } else { "behind" };
    let next =
        "run NTP on both; until then, times in logs, in dates that you type and in TTLs disagree";
    report.warn(name, format_args!("{seconds:.0} s {side} this machine's"), next);
}
