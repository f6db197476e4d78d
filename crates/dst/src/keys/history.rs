//! Every version that each key of the source has had. The workload writes it down, so it owes
//! nothing to the product or to what the simulator keeps.

use std::fmt;

use bytes::Bytes;

use crate::plan::key;

/// Every value begins with a number that no other has.
pub const SERIAL_BYTES: usize = 6;

/// By the number of the key, and oldest first.
pub struct History(Vec<Vec<Version>>);

#[derive(Clone)]
pub struct Version {
    pub ts: u64,
    /// `None` is a delete.
    pub value: Option<Bytes>,
    /// Unix seconds on the source's clock.
    pub expires_at: Option<u64>,
}

/// A value, or its absence, by its serial.
pub struct Shown<'a>(pub Option<&'a Bytes>);

impl History {
    pub fn new(keys: usize) -> Self {
        Self(vec![Vec::new(); keys])
    }

    pub fn add(&mut self, number: usize, version: Version) {
        let versions = &mut self.0[number];
        versions.insert(versions.partition_point(|other| other.ts <= version.ts), version);
    }

    pub fn of(&self, number: usize) -> &[Version] {
        &self.0[number]
    }

    /// The key's versions up to `ts`, and the later ones.
    pub fn around(&self, number: usize, ts: u64) -> (&[Version], &[Version]) {
        let versions = self.of(number);
        versions.split_at(versions.partition_point(|version| version.ts <= ts))
    }

    pub fn newest_ts(&self) -> u64 {
        self.0.iter().filter_map(|versions| versions.last()).map(|it| it.ts).max().unwrap_or(0)
    }

    /// The key's last few versions up to `ts`, and the next.
    pub fn describe(&self, number: usize, ts: u64) -> String {
        let (before, after) = self.around(number, ts);
        let near = before[before.len().saturating_sub(3)..].iter().chain(after.first());
        let near: Vec<_> =
            near.map(|it| format!("{}@{}", Shown(it.value.as_ref()), it.ts)).collect();
        format!("{} went through [{}]", key(number).escape_ascii(), near.join(", "))
    }
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(value) => write!(f, "{}", value[..value.len().min(SERIAL_BYTES)].escape_ascii()),
            None => f.write_str("nothing"),
        }
    }
}
