//! Decides which of the rows that looked different really are.

use std::collections::{HashMap, HashSet};

use spanfeed_core::Ts;
use spanfeed_schema::Image;
use spanfeed_tidb::FilteredRows;

use super::digest::{Digest, RowId};
use super::report::RowDifference;

/// What the rows of one page may take together.
const PAGE_BYTES: usize = 4 << 20;

pub(super) struct Suspects {
    by_id: HashMap<RowId, Suspect>,
    /// The differences that the feed's event filters explain.
    filtered: FilteredRows,
}

struct Suspect {
    pair: Pair,
    /// What the source has held before `pair.source`, since its snapshot.
    earlier: HashSet<Content>,
    /// The commit ts of the source's latest change since then.
    changed_ts: Ts,
}

/// What both sides hold under one [`RowId`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Pair {
    pub source: Content,
    pub target: Content,
    pub key: Image,
    /// Where the source last had the row.
    pub record_key: Vec<u8>,
    /// Of the largest row seen.
    pub row_bytes: usize,
}

/// No row or one, and in a table without a key any number of equal ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Content {
    pub rows: u64,
    pub hash_sum: u64,
}

impl Suspects {
    pub fn new(filtered: FilteredRows) -> Self {
        Self { by_id: HashMap::new(), filtered }
    }

    /// Takes a pair that differs. Returns false for one that the filters explain.
    pub fn add(&mut self, id: RowId, pair: Pair) -> bool {
        if is_explained(self.filtered, &pair) {
            return false;
        }
        self.by_id.insert(id, Suspect { pair, earlier: HashSet::new(), changed_ts: Ts::ZERO });
        true
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn pair(&self, id: RowId) -> &Pair {
        &self.by_id[&id].pair
    }

    pub fn has_changed_after(&self, id: RowId, ts: Ts) -> bool {
        self.by_id[&id].changed_ts > ts
    }

    pub fn remove(&mut self, id: RowId) {
        self.by_id.remove(&id);
    }

    pub fn retain(&mut self, keeps: impl Fn(&Pair) -> bool) {
        self.by_id.retain(|_, suspect| keeps(&suspect.pair));
    }

    /// All of them, in runs whose rows can be held at once. The source's rows are in its order.
    pub fn pages(&self, rows_max: usize) -> Vec<Vec<RowId>> {
        let mut ids = Vec::from_iter(self.by_id.keys().copied());
        ids.sort_unstable_by_key(|&id| (&self.pair(id).record_key, id));
        let mut pages: Vec<Vec<RowId>> = Vec::new();
        let mut bytes = 0;
        for id in ids {
            let row_bytes = self.pair(id).row_bytes;
            bytes += row_bytes;
            match pages.last_mut() {
                Some(page) if page.len() < rows_max && bytes <= PAGE_BYTES => page.push(id),
                _ => {
                    pages.push(vec![id]);
                    bytes = row_bytes;
                }
            }
        }
        pages
    }

    /// Changes come in the order of their commits, and within a transaction in any.
    pub fn source_lost(&mut self, row: Digest, ts: Ts) {
        if let Some(pair) = self.changing(row, ts) {
            pair.source.remove(row);
        }
    }

    pub fn source_gained(&mut self, row: Digest, record_key: &[u8], ts: Ts) {
        if let Some(pair) = self.changing(row, ts) {
            pair.source.add(row);
            pair.record_key = record_key.to_vec();
        }
    }

    /// `found` has the rows that the target has for `ids`, and perhaps others.
    pub fn target_holds(&mut self, ids: &[RowId], found: &HashMap<RowId, Content>) {
        for id in ids {
            if let Some(suspect) = self.by_id.get_mut(id) {
                suspect.pair.target = found.get(id).copied().unwrap_or_default();
            }
        }
    }

    pub fn contains(&self, id: RowId) -> bool {
        self.by_id.contains_key(&id)
    }

    /// From here on, only the source's present version or a later one clears a suspect.
    pub fn forget_earlier_versions(&mut self) {
        self.by_id.values_mut().for_each(|suspect| suspect.earlier.clear());
    }

    /// Drops those for which the target has a version of the source's, and returns how many. The
    /// source's changes must be known up to a ts after the target was read.
    pub fn clear_settled(&mut self) -> usize {
        let before = self.len();
        let filtered = self.filtered;
        self.by_id.retain(|_, Suspect { pair, earlier, .. }| {
            pair.differs() && !earlier.contains(&pair.target) && !is_explained(filtered, pair)
        });
        before - self.len()
    }

    fn changing(&mut self, row: Digest, ts: Ts) -> Option<&mut Pair> {
        let suspect = self.by_id.get_mut(&row.id)?;
        if ts > suspect.changed_ts {
            suspect.earlier.insert(suspect.pair.source);
            suspect.changed_ts = ts;
        }
        suspect.pair.row_bytes = suspect.pair.row_bytes.max(row.row_bytes);
        Some(&mut suspect.pair)
    }
}

impl Pair {
    pub fn differs(&self) -> bool {
        self.source != self.target
    }

    /// If it [differs](Self::differs).
    pub fn difference(&self) -> RowDifference {
        match self.source.rows.cmp(&self.target.rows) {
            std::cmp::Ordering::Greater => RowDifference::Missing,
            std::cmp::Ordering::Less => RowDifference::Extra,
            std::cmp::Ordering::Equal => RowDifference::Differs,
        }
    }

    /// About what it takes in a hash table that has just doubled.
    pub fn memory_bytes(&self) -> usize {
        2 * size_of::<(RowId, Self)>() + self.key.view().as_bytes().len() + self.record_key.len()
    }
}

impl Content {
    pub fn add(&mut self, row: Digest) {
        self.merge(Self { rows: 1, hash_sum: row.hash });
    }

    pub fn merge(&mut self, other: Self) {
        self.rows = self.rows.wrapping_add(other.rows);
        self.hash_sum = self.hash_sum.wrapping_add(other.hash_sum);
    }

    fn remove(&mut self, row: Digest) {
        self.rows = self.rows.wrapping_sub(1);
        self.hash_sum = self.hash_sum.wrapping_sub(row.hash);
    }
}

fn is_explained(filtered: FilteredRows, pair: &Pair) -> bool {
    match pair.difference() {
        RowDifference::Missing => filtered.may_be_missing,
        RowDifference::Extra => filtered.may_be_extra,
        RowDifference::Differs => filtered.may_differ,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: RowId = 1;

    fn version(hash: u64) -> Digest {
        Digest { id: ID, hash, row_bytes: 10 }
    }

    fn content(hashes: &[u64]) -> Content {
        let mut content = Content::default();
        hashes.iter().for_each(|&hash| content.add(version(hash)));
        content
    }

    fn suspect(source: &[u64], target: &[u64]) -> Suspects {
        let mut suspects = Suspects::new(FilteredRows::default());
        suspects
            .add(ID, Pair { source: content(source), target: content(target), ..Pair::default() });
        suspects
    }

    fn is_cleared_by(suspects: &mut Suspects, target: &[u64]) -> bool {
        suspects.target_holds(&[ID], &HashMap::from([(ID, content(target))]));
        suspects.clear_settled() == 1
    }

    fn update(suspects: &mut Suspects, old: u64, new: u64) {
        suspects.source_lost(version(old), Ts(new));
        suspects.source_gained(version(new), b"k", Ts(new));
    }

    #[test]
    fn a_row_that_never_rests_is_cleared_by_any_version_since_the_snapshot() {
        let mut suspects = suspect(&[10], &[8]);
        (10..20).for_each(|old| update(&mut suspects, old, old + 1));
        assert!(!is_cleared_by(&mut suspects, &[9]), "it is from before the snapshot");
        assert!(!is_cleared_by(&mut suspects, &[99]), "both sides moving proves nothing");
        assert!(is_cleared_by(&mut suspects, &[15]));
    }

    #[test]
    fn a_state_within_a_transaction_is_no_version() {
        let mut suspects = suspect(&[10], &[]);
        suspects.source_gained(version(11), b"new partition", Ts(5));
        suspects.source_lost(version(10), Ts(5));
        assert_eq!(suspects.pair(ID).record_key, b"new partition");
        assert!(!is_cleared_by(&mut suspects, &[]));
        assert!(!is_cleared_by(&mut suspects, &[10, 11]));
        suspects.source_lost(version(11), Ts(6));
        assert!(is_cleared_by(&mut suspects, &[]));
    }

    #[test]
    fn equal_rows_without_a_key_are_counted() {
        let mut suspects = suspect(&[7, 7], &[7]);
        assert_eq!(suspects.pair(ID).difference(), RowDifference::Missing);
        assert!(!is_cleared_by(&mut suspects, &[7, 7, 7]));
        assert_eq!(suspects.pair(ID).difference(), RowDifference::Extra);
        assert!(is_cleared_by(&mut suspects, &[7, 7]));
    }

    #[test]
    fn after_a_repair_an_earlier_version_is_stale() {
        let mut suspects = suspect(&[10], &[]);
        update(&mut suspects, 10, 11);
        assert!(suspects.has_changed_after(ID, Ts(10)) && !suspects.has_changed_after(ID, Ts(11)));
        suspects.forget_earlier_versions();
        assert!(!is_cleared_by(&mut suspects, &[10]));
        assert!(is_cleared_by(&mut suspects, &[11]));
    }

    #[test]
    fn a_filter_explains_only_its_own_kind_of_difference() {
        let mut suspects = Suspects::new(FilteredRows { may_be_extra: true, ..Default::default() });
        assert!(!suspects.add(1, Pair { target: content(&[1]), ..Pair::default() }));
        assert!(suspects.add(2, Pair { source: content(&[1]), ..Pair::default() }));
    }

    #[test]
    fn large_rows_are_read_a_few_at_a_time() {
        let sizes = |count: RowId, row_bytes: usize| {
            let mut suspects = Suspects::new(FilteredRows::default());
            for id in 0..count {
                suspects.add(id, Pair { source: content(&[1]), row_bytes, ..Pair::default() });
            }
            Vec::from_iter(suspects.pages(100).iter().map(Vec::len))
        };
        assert_eq!(sizes(150, 10), [100, 50]);
        assert_eq!(sizes(3, 2 << 20), [2, 1]);
        assert_eq!(sizes(2, 9 << 20), [1, 1]);
    }
}
