//! One table's rows by one definition, for reading them outside a feed.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Result, Span, Ts};
use spanfeed_schema::{Image, TableSchema, Value};

use crate::decode::Decoder;
use crate::info::{TableInfo, is_visible};
use crate::value_filter::ValueFilter;
use crate::{CatalogTable, Renames, Selection, keys};

const DAY: Duration = Duration::from_secs(86_400);

pub struct TableReader {
    table: Arc<CatalogTable>,
    decoder: Decoder,
    values: Option<ValueFilter>,
    renames: Renames,
    ts: Ts,
    /// The columns that rows from before them fill with the day on which they are read.
    dated: Vec<usize>,
    /// The latest day that it is at `ts`, in any zone.
    latest_day: String,
}

/// How record keys hold the integer that leads a clustered key.
#[derive(Clone, Copy)]
enum Lead {
    SignedHandle,
    /// As its bits, so the upper half comes first.
    UnsignedHandle,
    /// The first value of a common handle.
    Signed,
    Unsigned,
}

impl TableReader {
    /// `table` is the definition at `ts`.
    pub fn new(table: Arc<CatalogTable>, selection: &Selection, ts: Ts) -> Result<Self> {
        let Selection { zone, renames, .. } = selection;
        let decoder = Decoder::new(&table.info, table.names().0, table.info.id, zone);
        let decoder = decoder.map_err(|why| Error::invalid(format!("table {table}: {why}")))?;
        let columns = table.info.stored_columns().enumerate();
        let dated =
            columns.filter(|(_, (_, it))| it.fills_with_today()).map(|(at, _)| at).collect();
        Ok(Self {
            values: selection.value_filter(decoder.schema())?,
            decoder: decoder.renamed(renames),
            renames: renames.clone(),
            table,
            ts,
            dated,
            latest_day: zone.date_at(ts.plus(DAY)),
        })
    }

    /// With the names that the table has in the target.
    pub fn schema(&self) -> &TableSchema {
        self.decoder.schema()
    }

    /// Replaces `image`. An empty `value` is no row, and gives an empty image. So does a row that a
    /// filter by value keeps out of the target.
    #[inline]
    pub fn decode(&self, key: &[u8], value: &[u8], image: &mut Image) -> Result<()> {
        self.decoder.decode(key, value, self.ts, image).map_err(|why| {
            let table = &self.table;
            let key = Readable(key);
            Error::invalid(format!(
                "cannot decode the row of table {table} at key \"{key}\": {why}"
            ))
        })?;
        if !value.is_empty() && self.values.as_ref().is_some_and(|it| it.excludes(image.view())) {
            image.clear();
        }
        Ok(())
    }

    /// The columns for which the row stores no value, and shows the day on which it is read.
    pub fn unstored_days(&self, value: &[u8]) -> Vec<usize> {
        self.dated.iter().copied().filter(|&at| !self.decoder.is_stored(value, at)).collect()
    }

    /// Whether one of [`Self::unstored_days`] can have read as `value` by now.
    pub fn may_have_shown(&self, value: Value<'_>) -> bool {
        is_day_until(&value.to_text(), &self.latest_day)
    }

    pub fn definition_key(&self) -> Vec<u8> {
        keys::definition(self.table.db.id, self.table.info.id)
    }

    /// Whether rows lie in the same keys, and read the same, under this value of
    /// [`Self::definition_key`]. They do through most states of a DDL.
    pub fn reads_as(&self, definition: &[u8]) -> bool {
        let ours = &self.table.info;
        let Ok(theirs) = serde_json::from_slice::<TableInfo>(definition) else { return false };
        let theirs = TableInfo { compares_bytes: ours.compares_bytes, ..theirs };
        let column_ids = |info: &TableInfo| Vec::from_iter(info.stored_columns().map(|it| it.1.id));
        is_visible(theirs.state)
            && theirs.physical_ids() == ours.physical_ids()
            && column_ids(&theirs) == column_ids(ours)
            && theirs.describe(self.table.names().0).is_ok_and(|mut schema| {
                self.renames.rename_schema(&mut schema);
                schema == *self.schema()
            })
    }

    /// The integer column by whose values the record keys are ordered, if there is one.
    pub fn leading_column(&self) -> Option<usize> {
        let first = *self.table.info.clustered_key().first()?;
        let at = self.table.info.stored_columns().position(|(place, _)| place == first)?;
        self.schema().columns[at].kind.is_integer().then_some(at)
    }

    /// In key order, the record keys whose [`Self::leading_column`] is at least `start` and below
    /// `end`. All of them if there is no such column.
    pub fn spans(&self, start: Option<i128>, end: Option<i128>) -> Vec<Span> {
        let mut ids = self.table.info.physical_ids();
        ids.sort_unstable();
        let records = ids.into_iter().map(keys::records);
        let Some(lead) = self.lead() else { return records.collect() };
        let values = start.unwrap_or(i128::MIN)..=end.map_or(i128::MAX, |it| it.saturating_sub(1));
        records.flat_map(|all| lead.spans(&all.start, &values)).collect()
    }

    fn lead(&self) -> Option<Lead> {
        let is_signed = self.schema().columns[self.leading_column()?].is_signed();
        Some(match (self.table.info.pk_is_handle, is_signed) {
            (true, true) => Lead::SignedHandle,
            (true, false) => Lead::UnsignedHandle,
            (false, true) => Lead::Signed,
            (false, false) => Lead::Unsigned,
        })
    }
}

impl Lead {
    /// `prefix` is that of all record keys of one physical table.
    fn spans(self, prefix: &[u8], values: &RangeInclusive<i128>) -> Vec<Span> {
        const HALF: i128 = 1 << 63;
        let runs: &[(i128, i128)] = match self {
            Self::SignedHandle | Self::Signed => &[(-HALF, HALF - 1)],
            Self::UnsignedHandle => &[(HALF, 2 * HALF - 1), (0, HALF - 1)],
            Self::Unsigned => &[(0, 2 * HALF - 1)],
        };
        let mut spans = Vec::new();
        for &(least, greatest) in runs {
            let first = least.max(*values.start());
            let last = greatest.min(*values.end());
            if first <= last {
                let end = Span::with_prefix(&self.key(prefix, last)).end;
                spans.push(Span { start: self.key(prefix, first).into(), end });
            }
        }
        spans
    }

    fn key(self, prefix: &[u8], value: i128) -> Vec<u8> {
        let bits = value as u64;
        let comparable = bits ^ (1 << 63);
        let (flag, word): (&[u8], u64) = match self {
            Self::SignedHandle | Self::UnsignedHandle => (&[], comparable),
            Self::Signed => (&[0x03], comparable),
            Self::Unsigned => (&[0x04], bits),
        };
        [prefix, flag, &word.to_be_bytes()].concat()
    }
}

/// `text` is that of a DATE or of a wider type, and empty for NULL.
fn is_day_until(text: &[u8], last: &str) -> bool {
    let Some((day, time)) = text.split_at_checked(last.len()) else { return false };
    let is_midnight = time.iter().all(|byte| b" 0:.".contains(byte));
    is_midnight && (b"1970-01-01".as_slice()..=last.as_bytes()).contains(&day)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_day_that_has_come_can_have_been_today() {
        for (text, expected) in [
            ("2024-05-06", true),
            ("2023-01-01 00:00:00.000", true),
            ("2023-01-01 00:00:01", false),
            ("2024-05-07", false),
            ("0000-00-00", false),
            ("", false),
        ] {
            assert_eq!(is_day_until(text.as_bytes(), "2024-05-06"), expected, "{text}");
        }
    }

    fn show(lead: Lead, values: RangeInclusive<i128>) -> String {
        let show = |span: &Span| {
            format!("{}..{}", hex::encode(&span.start), hex::encode(span.end.as_ref().unwrap()))
        };
        Vec::from_iter(lead.spans(&[0x11], &values).iter().map(show)).join(" ")
    }

    #[test]
    fn a_range_of_integers_becomes_the_keys_that_hold_them() {
        assert_eq!(show(Lead::SignedHandle, -1..=4), "117fffffffffffffff..118000000000000005");
        assert_eq!(show(Lead::SignedHandle, i128::MIN..=i128::MAX), "110000000000000000..12");
        assert_eq!(show(Lead::Signed, 1..=1), "11038000000000000001..11038000000000000002");
        assert_eq!(show(Lead::Unsigned, -5..=1), "11040000000000000000..11040000000000000002");
        assert_eq!(show(Lead::Unsigned, -5..=-1), "");
    }

    #[test]
    fn the_upper_half_of_an_unsigned_handle_comes_first() {
        assert_eq!(
            show(Lead::UnsignedHandle, 7..=(1 << 63)),
            "110000000000000000..110000000000000001 118000000000000007..12"
        );
    }
}
