//! Shares some rows out among connections, so that those that could conflict go to the same one.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use spanfeed_core::Result;
use spanfeed_schema::{Row, RowValues, Value};

use crate::shape::{Equality, Shape};

/// Fewer rows than this are not worth a transaction of their own.
const SHARE_ROWS_MIN: usize = 32;

#[derive(Default)]
pub(crate) struct Window {
    pub rows: Vec<(Arc<Shape>, Row)>,
    pub bytes: usize,
    /// It changes or deletes a row of a table in which the target has columns of its own.
    pub keeps_own_values: bool,
}

/// A row to delete, or one to write.
pub(crate) struct Write<'a> {
    pub shape: &'a Shape,
    pub is_delete: bool,
    pub values: Vec<Value<'a>>,
    /// The values that the row has in [`Shape::own`], as SQL with a comma before each.
    pub own: Option<String>,
    /// The place of each value that the session has already, and the SQL that stands for it.
    pub sent_ahead: Vec<(usize, String)>,
}

impl Window {
    /// At most `count` lists, each in the order of the source.
    pub fn shares(&self, count: usize) -> Result<Vec<Vec<Write<'_>>>> {
        let (writes, mut sets) = self.conflicting_writes()?;
        let mut shares = Vec::from_iter(
            (0..count.min(writes.len().div_ceil(SHARE_ROWS_MIN))).map(|_| Vec::new()),
        );
        let (fair, mut homes, mut open) =
            (writes.len().div_ceil(shares.len().max(1)), HashMap::default(), 0);
        for (index, write) in writes.into_iter().enumerate() {
            open += usize::from(shares[open].len() >= fair && open + 1 < shares.len());
            let home = *homes.entry(sets.root(index)).or_insert(open);
            shares[home].push(write);
        }
        Ok(shares)
    }

    fn conflicting_writes(&self) -> Result<(Vec<Write<'_>>, Sets)> {
        let (mut writes, mut sets) = (Vec::new(), Sets::default());
        for (shape, row) in &self.rows {
            let row = RowValues::of(row.view());
            shape.check_values(&row.new)?;
            let is_update = row.is_update();
            for (is_delete, values) in [(true, row.old), (false, row.new)] {
                if !values.is_empty() {
                    sets.0.push(writes.len() - usize::from(is_update && !is_delete));
                    writes.push(Write {
                        shape,
                        is_delete,
                        values,
                        own: None,
                        sent_ahead: Vec::new(),
                    });
                }
            }
        }
        let hasher = foldhash::fast::RandomState::default();
        let (mut holders, mut tangled) = (HashMap::default(), HashSet::default());
        for (index, write) in writes.iter().enumerate() {
            let is_tangled = write.shape.identity.is_empty()
                || write.shape.keys.iter().any(|key| {
                    let value = write.value_of(key, hasher.build_hasher());
                    value
                        .inspect(|&value| sets.join(index, *holders.entry(value).or_insert(index)))
                        .is_none()
                });
            tangled.extend(is_tangled.then_some(&write.shape.name));
        }
        // Where there is no telling which rows are the same, a table's all go together.
        for (index, write) in
            writes.iter().enumerate().filter(|(_, it)| tangled.contains(&it.shape.name))
        {
            sets.join(index, *holders.entry(hasher.hash_one(&write.shape.name)).or_insert(index));
        }
        Ok((writes, sets))
    }
}

impl Write<'_> {
    /// Whether both delete, or both write, rows of one table.
    pub fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.shape, other.shape) && self.is_delete == other.is_delete
    }

    /// Equal for values that the target takes for equal. `None` if that depends on a collation's tables.
    fn value_of(&self, key: &[(usize, Equality)], mut hasher: impl Hasher) -> Option<u64> {
        self.shape.name.hash(&mut hasher);
        for &(at, equality) in key {
            self.shape.names[at].hash(&mut hasher);
            // A NULL conflicts with nothing, so anything that is the row's own will do.
            match (self.values[at], equality) {
                (Value::Null, _) => self.values.hash(&mut hasher),
                (Value::Bytes(text), Equality::Padded) => text.trim_ascii_end().hash(&mut hasher),
                (Value::Bytes(text), Equality::Folded) => {
                    if !text.iter().all(|byte| (b' '..=b'~').contains(byte)) {
                        return None;
                    }
                    text.trim_ascii_end().to_ascii_lowercase().hash(&mut hasher)
                }
                (value, _) => value.hash(&mut hasher),
            }
        }
        Some(hasher.finish())
    }
}

/// Each write's parent, up to the one that stands for its set.
#[derive(Default)]
struct Sets(Vec<usize>);

impl Sets {
    fn root(&mut self, mut at: usize) -> usize {
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        self.0[one.max(other)] = one.min(other);
    }
}
