//! Sets of characters, each kept once in the process. `\w` alone takes 6 KiB.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex};

static KNOWN: LazyLock<Mutex<HashSet<Class>>> = LazyLock::new(Mutex::default);

/// The first and the last character of each range, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class(Arc<Vec<(char, char)>>);

impl Class {
    pub fn new(ranges: impl IntoIterator<Item = (char, char)>) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.shrink_to_fit();
        let class = Self(Arc::new(ranges));
        let mut known = KNOWN.lock().expect("no panic under this lock");
        if let Some(same) = known.get(&class) {
            return same.clone();
        }
        // Rules that were refused, or whose feed is gone, must not pile up.
        if known.len() == known.capacity() {
            known.retain(|class| Arc::strong_count(&class.0) > 1);
            let count = known.len();
            known.shrink_to(2 * count);
            known.reserve(count);
        }
        known.insert(class.clone());
        class
    }

    #[inline]
    pub fn contains(&self, c: char) -> bool {
        let at = self.0.partition_point(|&(_, last)| last < c);
        self.0.get(at).is_some_and(|&(first, _)| first <= c)
    }

    /// The same for equal classes, while either lives.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// With its allocations, and its place among those known.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..]) + 96
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_shared_while_it_is_used_and_then_forgotten() {
        let kept = Class::new([('a', 'c'), ('x', 'x')]);
        let unused = Arc::downgrade(&Class::new([('\u{f0000}', '\u{f0001}')]).0);
        for c in '\u{10000}'..'\u{30000}' {
            Class::new([(c, c)]);
        }
        assert!(unused.upgrade().is_none());
        assert_eq!(Class::new([('a', 'c'), ('x', 'x')]).id(), kept.id());
        assert_eq!(String::from_iter(('`'..='z').filter(|&c| kept.contains(c))), "abcx");
    }
}
