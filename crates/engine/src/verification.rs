//! What a feed has found by comparing its target with its source. No I/O.
//!
//! A [`VerifyRecord`] is a stored format: a node reports it, and `run` keeps it among its pins.

use serde::{Deserialize, Serialize};
use spanfeed_core::{Span, Ts};

/// A record is part of every report of its node.
const DETAIL_BYTES_MAX: usize = 300;
const POSITION_KEY_BYTES_MAX: usize = 128;

/// All that a feed's next start needs, to go on comparing. Its size does not grow with the feed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct VerifyRecord {
    /// The last round that has ended.
    #[serde(flatten)]
    pub last: Verification,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<Round>,
    /// Why the round cannot go on for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// The last comparison of a whole feed, or of a whole table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Verification {
    /// When it began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ts: Option<Ts>,
    /// When the last one began that found all equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub equal_ts: Option<Ts>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Findings {
    /// Rows or keys.
    #[serde(skip_serializing_if = "is_zero")]
    pub compared: u64,
    /// Rows, keys and parts of definitions, without those that were repaired.
    #[serde(skip_serializing_if = "is_zero")]
    pub differences: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub repaired: u64,
    /// Tables that could not be compared whole.
    #[serde(skip_serializing_if = "is_zero")]
    pub unchecked: u64,
    /// The first difference, or else why the first table could not be compared.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

/// One pass over all that a feed carries, which is under way.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Round {
    /// When it began.
    pub ts: Ts,
    pub findings: Findings,
    pub position: RoundPosition,
}

/// What a round compares next. The default is the start.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct RoundPosition {
    /// Tables go in the order of their lowest physical ids.
    #[serde(skip_serializing_if = "is_zero")]
    pub table: i64,
    /// The integer of the table's key at which its next range begins. JSON has no numbers so wide.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<String>,
    /// The source's keys that are left, of the feed or of that range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Span>,
}

impl VerifyRecord {
    /// What users are told. A difference shows at once, and goes only when a whole round has ended.
    pub fn summary(&self) -> Option<Verification> {
        let mut summary = self.last.clone();
        if let Some(Round { ts, findings, .. }) = &self.round {
            let is_first_news = summary.ts.is_none() && findings.unchecked > 0;
            let has_failed = summary.ts.is_none() && self.failure.is_some();
            if findings.differences > summary.findings.differences || is_first_news || has_failed {
                summary.ts = Some(*ts);
                summary.findings = findings.clone();
            }
        }
        if let Some(why) = &self.failure
            && summary.findings.unchecked == 0
        {
            summary.findings.add(&Findings::unchecked(why));
        }
        summary.ts.is_some().then_some(summary)
    }
}

impl Verification {
    /// Takes the outcome of the comparison that began at `ts`.
    pub fn replace(&mut self, ts: Ts, findings: Findings) {
        if findings.differences == 0 && findings.unchecked == 0 {
            self.equal_ts = Some(ts);
        }
        self.ts = Some(ts);
        self.findings = findings;
    }
}

impl Findings {
    pub fn different(differences: u64, first: &str) -> Self {
        Self { differences, detail: shortened(first), ..Self::default() }
    }

    pub fn unchecked(why: &str) -> Self {
        Self { unchecked: 1, detail: shortened(why), ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        let is_first_difference = self.differences == 0 && other.differences > 0;
        if is_first_difference || self.detail.is_empty() {
            self.detail.clone_from(&other.detail);
        }
        self.compared += other.compared;
        self.differences += other.differences;
        self.repaired += other.repaired;
        self.unchecked += other.unchecked;
    }
}

impl RoundPosition {
    /// The value of `keys` for a round that has got to `key`. A long one is cut short, so a round that
    /// goes on from there compares some keys again.
    pub fn keys_from(key: &[u8]) -> Option<Span> {
        let start = &key[..key.len().min(POSITION_KEY_BYTES_MAX)];
        Some(Span { start: start.to_vec().into(), end: None })
    }
}

fn shortened(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(DETAIL_BYTES_MAX)];
    let rest = if start.len() < text.len() { "..." } else { "" };
    start.replace(char::is_control, " ") + rest
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN: &str = concat!(
        r#"{"ts":20,"equal_ts":10,"compared":5,"differences":2,"repaired":1,"unchecked":3,"#,
        r#""detail":"missing k","round":{"ts":30,"findings":{"compared":4},"#,
        r#""position":{"table":7,"row":"-1","keys":["6b",""]}},"failure":"no answer"}"#
    );

    fn show(record: &VerifyRecord) -> String {
        let Some(Verification { ts, equal_ts, findings }) = record.summary() else {
            return "nothing".into();
        };
        let [ts, equal_ts] = [ts, equal_ts].map(|ts| ts.unwrap_or_default().0);
        let Findings { differences, unchecked, detail, .. } = findings;
        format!("@{ts} equal@{equal_ts} {differences} differ, {unchecked} unchecked: {detail}")
    }

    #[test]
    fn the_frozen_sample_opens_whole() {
        let record: VerifyRecord = serde_json::from_str(FROZEN).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), FROZEN);
    }

    #[test]
    fn a_difference_shows_at_once_and_goes_only_after_a_whole_round() {
        let round = |ts, findings| Some(Round { ts: Ts(ts), findings, ..Round::default() });
        let mut record =
            VerifyRecord { round: round(1, Findings::default()), ..Default::default() };
        assert_eq!(show(&record), "nothing");
        record.failure = Some("away".into());
        assert_eq!(show(&record), "@1 equal@0 0 differ, 1 unchecked: away");
        record.failure = None;
        record.last.replace(Ts(1), Findings::default());
        record.round = round(2, Findings::different(1, "extra k"));
        assert_eq!(show(&record), "@2 equal@1 1 differ, 0 unchecked: extra k");

        record.last.replace(Ts(2), Findings::different(1, "extra k"));
        record.round = round(3, Findings::default());
        record.failure = Some("away".into());
        assert_eq!(show(&record), "@2 equal@1 1 differ, 1 unchecked: extra k");
        record.failure = None;
        record.last.replace(Ts(3), Findings::default());
        assert_eq!(show(&record), "@3 equal@3 0 differ, 0 unchecked: ");
    }

    #[test]
    fn a_difference_is_named_before_a_table_that_was_not_checked() {
        let mut findings = Findings::unchecked("unreadable");
        findings.add(&Findings::different(1, &"é".repeat(1000)));
        findings.add(&Findings::different(1, "second"));
        assert_eq!(findings.detail, "é".repeat(DETAIL_BYTES_MAX / 2) + "...");
    }
}
