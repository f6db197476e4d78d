//! Finding the keys on which two clusters disagree.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use spanfeed_core::{ChangeRef, Filter, Mode, Op, Result, Span, Ts};
use spanfeed_tikv::Client;
use tokio::time::{Instant, sleep};
use tokio::try_join;

use crate::pacer::Pacer;

const PAGE_KEYS_FIRST: usize = 16;
const PAGE_KEYS_MAX: usize = 512;
pub const TTL_READS_AT_ONCE: usize = 32;
/// TTLs travel as whole seconds, and are read at two moments.
const TTL_TOLERANCE_SECS: u64 = 3;

#[derive(Clone)]
pub struct Comparison {
    pub source: Client,
    pub target: Client,
    pub filter: Filter,
    pub ttl: bool,
    pub pacer: Pacer,
    /// What one read aims for. A store knows only counts, so sizes seen earlier choose the count.
    pub page_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DifferenceKind {
    Missing,
    Extra,
    Differs,
    Ttl,
}

pub struct Suspect {
    pub key: Bytes,
    pub kind: DifferenceKind,
    /// Digests of what the source and the target held when it was found.
    first_seen: [u64; 2],
    /// Whether each has held something else since.
    moved: [bool; 2],
    /// Of the larger of the two values last seen.
    value_bytes: usize,
}

/// Reads a range of both clusters side by side.
pub struct Walk<'a> {
    comparison: &'a Comparison,
    source: Cursor,
    target: Cursor,
}

struct Cursor {
    pairs: VecDeque<(Bytes, Bytes)>,
    rest: Option<Span>,
    page_keys: usize,
}

/// A key, with its value in the source and in the target.
type Pair = (Bytes, Option<Bytes>, Option<Bytes>);

impl Comparison {
    /// `span`, cut at the source's regions.
    pub fn ranges(&self, span: Span) -> impl Stream<Item = Result<Span>> {
        stream::try_unfold(Some(span), move |rest| async move {
            let Some(rest) = rest else { return Ok(None) };
            let region = self
                .source
                .region_span(&rest.start)
                .await
                .map_err(|error| error.context("source"))?;
            Ok(rest.intersect(&region).map(|range| (range, rest.after(&region))))
        })
    }

    /// The range, with its number of keys if checksums show it to be equal. They cover the keyspace
    /// prefix and every raw key, and no TTL, and a store computes them at its own
    /// pace. So they cannot always serve.
    pub async fn screen(&self, range: Span) -> Result<(Span, Option<u64>)> {
        if self.ttl
            || self.pacer.is_limited()
            || self.source.keyspace().mode() == Mode::Txn
            || self.filter.has_patterns()
            || self.source.keyspace() != self.target.keyspace()
        {
            return Ok((range, None));
        }
        let (source, target) = self.both(|client| client.checksum(&range)).await?;
        Ok((range, (source == target).then_some(source.keys)))
    }

    pub fn walk(&self, range: Option<Span>) -> Walk<'_> {
        let cursor =
            || Cursor { pairs: VecDeque::new(), rest: range.clone(), page_keys: PAGE_KEYS_FIRST };
        Walk { comparison: self, source: cursor(), target: cursor() }
    }

    /// The suspects that stay different for `timeout`. A key that is written all the time is
    /// never the same on both sides at once, so it is cleared once both are seen to change.
    pub async fn settle(
        &self,
        mut suspects: Vec<Suspect>,
        timeout: Duration,
    ) -> Result<Vec<Suspect>> {
        let deadline = Instant::now() + timeout;
        let mut pause = Duration::from_millis(20);
        loop {
            let last_round = Instant::now() >= deadline;
            let mut still = Vec::new();
            for group in pages(&suspects, self.page_bytes) {
                let keys: Vec<_> = group.iter().map(|suspect| suspect.key.clone()).collect();
                let (mut source, mut target) = self.both(|client| self.get(client, &keys)).await?;
                let pairs =
                    keys.iter().map(|key| (key.clone(), source.remove(key), target.remove(key)));
                for now in self.suspects(pairs.collect()).await? {
                    let before = &group[keys.partition_point(|key| *key < now.key)];
                    let moved = [0, 1].map(|side| {
                        before.moved[side] || before.first_seen[side] != now.first_seen[side]
                    });
                    if moved != [true; 2] {
                        still.push(Suspect { first_seen: before.first_seen, moved, ..now });
                    }
                }
            }
            suspects = still;
            if suspects.is_empty() || last_round {
                return Ok(suspects);
            }
            sleep(pause.min(deadline.saturating_duration_since(Instant::now()))).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    /// Reads `keys` from one of the two clusters, at the pace.
    pub async fn get(&self, client: &Client, keys: &[Bytes]) -> Result<BTreeMap<Bytes, Bytes>> {
        let values = client.get(keys).await?;
        let bytes = keys.iter().chain(values.values()).map(Bytes::len).sum();
        self.pacer.pay(keys.len(), bytes).await;
        Ok(values)
    }

    /// What the target should hold for a key. The outer `None` means anything: the filter drops
    /// the key, or drops this value and leaves whichever came before.
    pub fn expected<'a>(&self, key: &[u8], value: Option<&'a Bytes>) -> Option<Option<&'a Bytes>> {
        let change = value
            .map_or(ChangeRef::delete(key, Ts::ZERO), |value| ChangeRef::put(key, value, Ts::ZERO));
        self.filter.apply(change).map(|change| if change.op == Op::Put { value } else { None })
    }

    async fn suspects(&self, pairs: Vec<Pair>) -> Result<Vec<Suspect>> {
        let judge = |(key, source, target): Pair| async move {
            let kind = match (self.expected(&key, source.as_ref()), &target) {
                (Some(Some(_)), None) => DifferenceKind::Missing,
                (Some(None), Some(_)) => DifferenceKind::Extra,
                (Some(Some(expected)), Some(held)) if expected != held => DifferenceKind::Differs,
                (Some(Some(_)), Some(_)) if self.ttl && !self.same_ttl(&key).await? => {
                    DifferenceKind::Ttl
                }
                _ => return Ok::<_, spanfeed_core::Error>(None),
            };
            let value_bytes = source.iter().chain(&target).map(Bytes::len).max().unwrap_or(0);
            let first_seen = [source, target]
                .map(|value| BuildHasherDefault::<DefaultHasher>::new().hash_one(value));
            // A slice would keep its whole page alive.
            Ok(Some(Suspect {
                key: Bytes::copy_from_slice(&key),
                kind,
                first_seen,
                moved: [false; 2],
                value_bytes,
            }))
        };
        let judged: Vec<_> =
            stream::iter(pairs).map(judge).buffered(TTL_READS_AT_ONCE).try_collect().await?;
        Ok(judged.into_iter().flatten().collect())
    }

    async fn same_ttl(&self, key: &[u8]) -> Result<bool> {
        // Paid ahead, since a wait between the two reads would set their answers apart.
        self.pacer.pay(2, 2 * key.len()).await;
        Ok(match self.both(|client| client.ttl(key)).await? {
            (Some(source), Some(target)) => source.abs_diff(target) <= TTL_TOLERANCE_SECS,
            (source, target) => source == target,
        })
    }

    async fn both<'a, T, F: Future<Output = Result<T>>>(
        &'a self,
        read: impl Fn(&'a Client) -> F,
    ) -> Result<(T, T)> {
        let side = async |client, name| read(client).await.map_err(|error| error.context(name));
        try_join!(side(&self.source, "source"), side(&self.target, "target"))
    }
}

impl Walk<'_> {
    /// How many more keys were compared, and the suspects among them. `None` at the end.
    pub async fn next(&mut self) -> Result<Option<(u64, Vec<Suspect>)>> {
        let source = &mut self.source;
        let target = &mut self.target;
        let comparison = self.comparison;
        try_join!(
            source.fill(&comparison.source, "source", comparison),
            target.fill(&comparison.target, "target", comparison)
        )?;
        let mut pairs = Vec::new();
        // A side that has run dry and has more to read could yet hold any key.
        while source.knows_next() && target.knows_next() {
            let heads = source.pairs.front().into_iter().chain(target.pairs.front());
            let Some(key) = heads.map(|(key, _)| key).min().cloned() else { break };
            pairs.push((key.clone(), source.take(&key), target.take(&key)));
        }
        if pairs.is_empty() {
            return Ok(None);
        }
        pairs.retain(|(key, ..)| self.comparison.filter.keeps_key(key));
        Ok(Some((pairs.len() as u64, self.comparison.suspects(pairs).await?)))
    }

    /// Every key before it has been compared. `None` at the end.
    pub fn into_next_key(self) -> Option<Bytes> {
        let next_keys = [self.source.next_key(), self.target.next_key()];
        // A slice would keep its whole page alive.
        next_keys.into_iter().flatten().min().map(|key| Bytes::copy_from_slice(key))
    }
}

impl Cursor {
    async fn fill(&mut self, client: &Client, name: &str, comparison: &Comparison) -> Result<()> {
        while self.pairs.is_empty()
            && let Some(rest) = &self.rest
        {
            let page = client
                .scan(rest, self.page_keys as u32, false)
                .await
                .map_err(|error| error.context(name))?;
            let sizes = || page.pairs.iter().map(|(key, value)| key.len() + value.len());
            let largest = sizes().max();
            comparison.pacer.pay(page.pairs.len(), sizes().sum()).await;
            let fitting = keys_per_page(largest.unwrap_or(0), comparison.page_bytes);
            self.page_keys = fitting.min(4 * self.page_keys);
            self.pairs = page.pairs.into();
            self.rest = page.rest;
        }
        Ok(())
    }

    fn next_key(&self) -> Option<&Bytes> {
        let unread = self.rest.as_ref().map(|rest| &rest.start);
        self.pairs.front().map(|(key, _)| key).or(unread)
    }

    fn knows_next(&self) -> bool {
        !self.pairs.is_empty() || self.rest.is_none()
    }

    fn take(&mut self, key: &Bytes) -> Option<Bytes> {
        self.pairs.pop_front_if(|(next, _)| next == key).map(|(_, value)| value)
    }
}

impl Suspect {
    pub fn size(&self) -> usize {
        self.key.len() + 2 * size_of::<Self>()
    }
}

impl fmt::Display for DifferenceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "missing",
            Self::Extra => "extra",
            Self::Differs => "differs",
            Self::Ttl => "ttl",
        })
    }
}

/// Runs of suspects whose values can be read at once.
pub fn pages(mut suspects: &[Suspect], page_bytes: usize) -> impl Iterator<Item = &[Suspect]> {
    std::iter::from_fn(move || {
        let next = suspects.iter().take(PAGE_KEYS_MAX);
        let largest = next.map(|suspect| suspect.value_bytes).max()?;
        suspects.split_off(..keys_per_page(largest, page_bytes).min(suspects.len()))
    })
}

fn keys_per_page(pair_bytes: usize, page_bytes: usize) -> usize {
    (page_bytes / pair_bytes.max(1)).clamp(1, PAGE_KEYS_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_values_are_read_a_few_at_a_time() {
        let page_sizes = |count: usize, value_bytes: usize| {
            let suspect = |_| Suspect {
                key: Bytes::new(),
                kind: DifferenceKind::Differs,
                first_seen: [0; 2],
                moved: [false; 2],
                value_bytes,
            };
            let suspects = Vec::from_iter((0..count).map(suspect));
            Vec::from_iter(pages(&suspects, 8 << 20).map(<[Suspect]>::len))
        };
        assert_eq!(page_sizes(600, 10), [512, 88]);
        assert_eq!(page_sizes(3, 4 << 20), [2, 1]);
        assert_eq!(page_sizes(2, 9 << 20), [1, 1]);
    }
}
