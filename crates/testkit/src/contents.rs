//! What a keyspace holds, and how two of them differ.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::StreamExt;

use crate::{Client, eventually};

/// A TTL is rounded to seconds at each hop, and shifts by the time that a write and a read take.
const TTL_SLACK_SECS: u64 = 20;

#[derive(Clone, Debug, Default)]
pub struct Contents(pub BTreeMap<Vec<u8>, StoredValue>);

#[derive(Clone, Debug)]
pub struct StoredValue {
    pub value: Vec<u8>,
    /// In Unix seconds on this machine's clock, whatever the cluster's says.
    pub expires_at: Option<u64>,
}

impl StoredValue {
    /// An entry with `ttl` seconds left, or with no expiry if that is 0.
    pub fn new(value: Vec<u8>, ttl: u64) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        Self { value, expires_at: (ttl > 0).then_some(now + ttl) }
    }
}

impl Contents {
    /// Reads every pair and, with one call each, its TTL.
    pub async fn read(client: &Client) -> Self {
        let entries = futures::stream::iter(client.scan().await).map(|(key, value)| async move {
            let entry = StoredValue::new(value, client.ttl(&key).await?);
            Some((key, entry))
        });
        Self(entries.buffer_unordered(16).filter_map(std::future::ready).collect().await)
    }

    /// Reads the pairs alone, for data too large to ask for each TTL.
    pub async fn read_values(client: &Client) -> Self {
        Self(
            client
                .scan()
                .await
                .into_iter()
                .map(|(key, value)| (key, StoredValue::new(value, 0)))
                .collect(),
        )
    }

    /// One line for each key on which `actual` departs from this.
    pub fn differences(&self, actual: &Self) -> Vec<String> {
        let keys: BTreeSet<_> = self.0.keys().chain(actual.0.keys()).collect();
        let describe = |key: &Vec<u8>| {
            let kind = match (self.0.get(key), actual.0.get(key)) {
                (_, None) => "missing",
                (None, _) => "extra",
                (Some(ours), Some(theirs)) if ours.value != theirs.value => "differs",
                (Some(ours), Some(theirs)) => match (ours.expires_at, theirs.expires_at) {
                    (None, None) => return None,
                    (Some(ours), Some(theirs)) if ours.abs_diff(theirs) <= TTL_SLACK_SECS => {
                        return None;
                    }
                    _ => "ttl",
                },
            };
            Some(format!("{kind} {}", key.escape_ascii()))
        };
        keys.into_iter().filter_map(describe).collect()
    }

    #[track_caller]
    pub fn assert_same(&self, actual: &Self) {
        assert!(!self.0.is_empty(), "a comparison with nothing proves nothing");
        let found = self.differences(actual);
        assert!(
            found.is_empty(),
            "{} of {} keys: {:?}",
            found.len(),
            self.0.len(),
            &found[..found.len().min(20)]
        );
    }

    /// Waits until a keyspace holds this.
    pub async fn wait_for(&self, client: &Client) {
        self.wait_until_read(|| Self::read(client)).await;
    }

    pub(crate) async fn wait_until_read<F: Future<Output = Self>>(&self, read: impl Fn() -> F) {
        eventually("the expected contents", || async {
            let mut found = self.differences(&read().await);
            found.truncate(20);
            if found.is_empty() { Ok(()) } else { Err(found) }
        })
        .await;
    }
}

/// Asserts that two keyspaces hold the same keys, values and TTLs, and are not empty.
pub async fn assert_equal(source: &Client, target: &Client) {
    Contents::read(source).await.assert_same(&Contents::read(target).await);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_difference_is_found() {
        let contents = |entries: &[(&str, &str, u64)]| {
            Contents(
                entries
                    .iter()
                    .map(|&(key, value, ttl)| (key.into(), StoredValue::new(value.into(), ttl)))
                    .collect(),
            )
        };
        let source = contents(&[
            ("a", "1", 0),
            ("b", "1", 0),
            ("d", "1", 100),
            ("e", "1", 100),
            ("f", "1", 100),
        ]);
        let target = contents(&[
            ("b", "2", 0),
            ("c", "1", 0),
            ("d", "1", 0),
            ("e", "1", 200),
            ("f", "1", 101),
        ]);
        assert_eq!(
            source.differences(&target),
            ["missing a", "differs b", "extra c", "ttl d", "ttl e"]
        );
    }
}
