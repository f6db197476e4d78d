//! What the sink had before a pass began, and must not get again.
//!
//! A region is subscribed from the lowest checkpoint among its keys, and a transactional scan
//! returns every version since. The repeats would take a key with a higher checkpoint back, and
//! if the pass then ended, nothing would bring it forward again.

use spanfeed_core::{Change, Mode, Progress, Span, Ts};

/// `None` if no repeat can lie under its key's checkpoint.
pub(crate) struct Delivered(Option<Progress>);

impl Delivered {
    /// A raw scan returns only each key's newest version, which does no harm.
    pub fn new(mode: Mode, from: &Progress) -> Self {
        Self((mode == Mode::Txn && from.ranges().len() > 1).then(|| from.clone()))
    }

    pub fn drop_from<T>(&self, items: &mut Vec<T>, change_of: fn(&T) -> &Change) {
        let Some(progress) = &self.0 else { return };
        items.retain(|item| {
            let change = change_of(item);
            progress.at(change.key()).is_none_or(|checkpoint| change.ts() > checkpoint)
        });
    }

    pub fn rewind(&mut self, span: Span, to: Ts) {
        if let Some(progress) = &mut self.0 {
            progress.merge(&Progress::new(span, to), Ts::min);
        }
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::{BatchBuilder, Budget, ChangeRef};

    use super::*;

    #[test]
    fn a_key_gets_nothing_from_under_its_own_checkpoint_unless_that_is_taken_back() {
        let passed = |delivered: &Delivered| {
            let mut batch = BatchBuilder::default();
            for (key, ts) in [(b"a", 15), (b"x", 15), (b"x", 20), (b"x", 21)] {
                batch.push(ChangeRef::put(key, b"1", Ts(ts)));
            }
            let mut changes = batch.finish(&Budget::default());
            delivered.drop_from(&mut changes, |change| change);
            Vec::from_iter(changes.iter().map(Change::to_string)).join(" ")
        };
        let upper = Span { start: "m".into(), end: None };
        let mut from = Progress::new(Span::all(), Ts(10));
        from.forward(&upper, Ts(20));
        let mut delivered = Delivered::new(Mode::Txn, &from);
        assert_eq!(passed(&delivered), "a=1@15 x=1@21");
        delivered.rewind(upper, Ts(19));
        assert_eq!(passed(&delivered), "a=1@15 x=1@20 x=1@21");
    }
}
