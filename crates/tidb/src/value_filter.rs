//! Filters by value: which of a table's changes a feed carries.
//!
//! The filter of inserts says which rows belong in the target. An update that takes a row across it
//! becomes a delete or an insert, where TiCDC would leave the old row or miss the new one.

use std::sync::Arc;

use spanfeed_core::{Error, Result, excerpt};
use spanfeed_schema::{ImageRef, RowOp, RowRef, TableSchema, Zone};

use crate::expression::{Binding, Condition};

/// In the order of [`Test`].
pub(crate) const SETTINGS: [&str; 4] = [
    "ignore-insert-value-expr",
    "ignore-delete-value-expr",
    "ignore-update-old-value-expr",
    "ignore-update-new-value-expr",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Test {
    Insert,
    Delete,
    UpdateOld,
    UpdateNew,
}

#[derive(Clone, Debug)]
pub(crate) struct ValueRule {
    pub test: Test,
    pub condition: Arc<Condition>,
}

/// The rules of one table, between two DDLs.
pub(crate) struct ValueFilter {
    rules: Vec<(ValueRule, Binding)>,
    zone: Zone,
    /// An update that no rule for updates matches stays as it is, since consumers want each event.
    keeps_events: bool,
}

impl ValueRule {
    /// `texts` are the values of [`SETTINGS`].
    pub fn parse_each(texts: [&str; 4]) -> Result<Vec<Self>> {
        let tests = [Test::Insert, Test::Delete, Test::UpdateOld, Test::UpdateNew];
        let mut rules = Vec::new();
        for (test, text) in tests.into_iter().zip(texts).filter(|(_, it)| !it.trim().is_empty()) {
            let condition = Condition::parse(text)
                .map_err(|why| refusal(test, text, &why).with_code("ErrExpressionParseFailed"))?;
            rules.push(Self { test, condition: condition.into() });
        }
        Ok(rules)
    }
}

impl ValueFilter {
    /// `None` if there are no `rules`.
    pub fn bind(
        rules: Vec<ValueRule>,
        table: &TableSchema,
        zone: &Zone,
        keeps_events: bool,
    ) -> Result<Option<Self>> {
        let mut bound = Vec::new();
        for rule in rules {
            let binding = rule.condition.bind(table).map_err(|why| {
                let error = refusal(rule.test, &rule.condition.text, &why);
                error
                    .context(format_args!("table {table}"))
                    .with_code("ErrExpressionColumnNotFound")
            })?;
            bound.push((rule, binding));
        }
        Ok((!bound.is_empty()).then(|| Self { rules: bound, zone: zone.clone(), keeps_events }))
    }

    /// Whether a row with these values does not belong in the target.
    pub fn excludes(&self, image: ImageRef<'_>) -> bool {
        self.matches(Test::Insert, image)
    }

    /// What the feed carries of a change, if anything.
    pub fn apply<'a>(&self, row: RowRef<'a>) -> Option<RowRef<'a>> {
        match row.op() {
            RowOp::Insert => (!self.excludes(row.new)).then_some(row),
            RowOp::Delete => (!self.matches(Test::Delete, row.old)).then_some(row),
            RowOp::Update => self.apply_to_update(row),
        }
    }

    fn apply_to_update<'a>(&self, row: RowRef<'a>) -> Option<RowRef<'a>> {
        let is_ignored =
            self.matches(Test::UpdateOld, row.old) || self.matches(Test::UpdateNew, row.new);
        if self.keeps_events && !is_ignored {
            return Some(row);
        }
        let [delete, insert] = row.split();
        match (self.excludes(row.old), self.excludes(row.new)) {
            (true, false) => Some(insert),
            (false, true) => self.apply(delete),
            _ if is_ignored => None,
            // A target that was loaded by other means may hold the row.
            (true, true) => self.apply(delete),
            (false, false) => Some(row),
        }
    }

    fn matches(&self, test: Test, image: ImageRef<'_>) -> bool {
        let mut rules = self.rules.iter().filter(|(rule, _)| rule.test == test).peekable();
        if rules.peek().is_none() {
            return false;
        }
        let values = Vec::from_iter(image.values());
        rules.any(|(rule, binding)| rule.condition.holds(binding, &values, &self.zone))
    }
}

fn refusal(test: Test, text: &str, why: &str) -> Error {
    let setting = SETTINGS[test as usize];
    Error::invalid(format!("filter.event-filters.{setting} {:?}: {why}", excerpt(text)))
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Ts;
    use spanfeed_schema::{Column, ColumnType, Image, Value};

    use super::*;

    /// What becomes of the updates from 1 to 2, from 1 to 20, from 20 to 1 and from 20 to 30.
    fn updates(texts: [&str; 4], keeps_events: bool) -> [Option<RowOp>; 4] {
        let column = Column { name: "n".into(), kind: ColumnType::Int, ..Column::default() };
        let table = TableSchema { columns: vec![column], ..TableSchema::default() };
        let rules = ValueRule::parse_each(texts).unwrap();
        let filter = ValueFilter::bind(rules, &table, &Zone::default(), keeps_events);
        let filter = filter.unwrap().unwrap();
        [[1, 2], [1, 20], [20, 1], [20, 30]].map(|values| {
            let [old, new] = values.map(|value| {
                let mut image = Image::default();
                image.push(Value::Int(value));
                image
            });
            let row =
                RowRef { key: b"", old: old.view(), new: new.view(), ts: Ts(2), start_ts: Ts(1) };
            filter.apply(row).map(RowRef::op)
        })
    }

    #[test]
    fn an_update_that_crosses_the_filter_of_inserts_leaves_no_stale_row() {
        let [insert, update, delete] = [RowOp::Insert, RowOp::Update, RowOp::Delete].map(Some);
        let large = "n > 10";
        for keeps_events in [false, true] {
            assert_eq!(updates([large; 4], keeps_events), [update, delete, insert, None]);
            // Without a filter of inserts, no row is out of place.
            assert_eq!(updates(["", "", "", large], keeps_events), [update, None, update, None]);
            // The user keeps what the source deletes.
            assert_eq!(
                updates([large, "1", large, large], keeps_events),
                [update, None, insert, None]
            );
        }
        assert_eq!(updates([large, "", "", ""], false), [update, delete, insert, delete]);
        assert_eq!(updates([large, "", "", ""], true), [update; 4]);
    }
}
