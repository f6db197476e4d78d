//! Finds the rows that a target may not convert as the source did, when a column's type changes.
//!
//! TiKV sends none of the rows that TiDB rewrites, so a target converts its own. Servers agree on
//! plain values and not on odd ones. And to or from TIMESTAMP, TiDB converts in the zone of the DDL's
//! session, but a client that writes while the job runs uses its own. At the DDL's ts each row holds
//! both the old value and the new, so these rows can be told.

use spanfeed_core::{Result, Span, Ts};
use spanfeed_schema::definition::{Change, ConvertedRows, Definition, Occasion};
use spanfeed_schema::{Column, ColumnType, Family, Image, Value, Zone};

use super::CatalogTable;
use crate::decode::Decoder;
use crate::keys;

/// Of the rows that are found. They travel inside the DDL.
const ROW_BYTES_MAX: usize = 2 << 20;
/// Year, month, day, hour and minute. Seconds may have been rounded, and no zone moves them.
const DIGITS_COMPARED: usize = 12;

/// It takes the rows of the table, as they are at the DDL's ts.
pub struct Rewrite {
    after: CatalogTable,
    ts: Ts,
    decoders: [Decoder; 2],
    /// The places of each converted column in the old image and in the new.
    columns: Vec<[usize; 2]>,
    crosses_zones: bool,
    /// The job has stored its own date in rows that had none, so any row may differ.
    settles_dates: bool,
    /// In order of preference. One is given up when it leaves too many rows to carry.
    candidates: Vec<Candidate>,
}

/// A zone in which the target could convert.
struct Candidate {
    name: String,
    zone: Zone,
    rows: Vec<[String; 2]>,
    bytes: usize,
}

/// A column, and a value of it that is not NULL.
type ColumnValue<'a> = (&'a Column, Value<'a>);

impl Rewrite {
    /// `None` unless `change` converts such a column. `session` is the zone of the DDL's session.
    pub(super) fn of(
        before: &CatalogTable,
        after: &CatalogTable,
        change: &Change,
        ts: Ts,
        [session, feed]: [&Zone; 2],
    ) -> Result<Option<Self>> {
        let (Some(Definition::Table(old)), Some(Definition::Table(new))) =
            (&change.before, &change.after)
        else {
            return Ok(None);
        };
        // A column that is not rewritten keeps its id.
        let rewritten = new
            .columns
            .iter()
            .filter(|new| !before.info.stored_columns().any(|(_, it)| it.id == new.id));
        let pairs =
            rewritten.filter_map(|it| Some([&old.column_with_id(it.id)?.column, &it.column]));
        let mut pairs = Vec::from_iter(pairs);
        let stores_anew =
            !pairs.is_empty() || before.info.physical_ids() != after.info.physical_ids();
        let settles_dates =
            stores_anew && before.info.stored_columns().any(|(_, it)| it.fills_with_today());
        pairs.retain(|[old, new]| !converts_alike(old, new));
        if pairs.is_empty() && !settles_dates {
            return Ok(None);
        }
        let decoder = |catalog_table: &CatalogTable| {
            Decoder::new(&catalog_table.info, catalog_table.names().0, catalog_table.info.id, feed)
                .map_err(|why| catalog_table.unusable(&why))
        };
        let decoders = [decoder(before)?, decoder(after)?];
        let places = |[old, new]: [&Column; 2]| {
            Some([
                decoders[0].schema().column_named(&old.name)?,
                decoders[1].schema().column_named(&new.name)?,
            ])
        };
        let crosses_zones = pairs.iter().any(|[old, new]| old.crosses_zones_to(new));
        // MySQL knows every offset, and names only if its owner has loaded them.
        let zone_name = if crosses_zones { session.name() } else { None };
        let names = [Some(session.offset_at(ts)), zone_name];
        let candidate = |name: String| {
            Ok(Candidate { zone: Zone::named(&name)?, name, rows: Vec::new(), bytes: 0 })
        };
        Ok(Some(Self {
            after: after.clone(),
            ts,
            columns: pairs.into_iter().filter_map(places).collect(),
            decoders,
            crosses_zones,
            settles_dates,
            candidates: names.into_iter().flatten().map(candidate).collect::<Result<_>>()?,
        }))
    }

    pub fn spans(&self) -> Vec<Span> {
        self.after.info.physical_ids().into_iter().map(keys::records).collect()
    }

    /// Whether more rows can still make a difference.
    pub fn wants_more(&self) -> bool {
        !self.candidates.is_empty()
    }

    pub fn take(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        // Only a row that the job has rewritten tells what its value became.
        if !self.columns.iter().all(|[_, new]| self.decoders[1].is_stored(value, *new)) {
            return Ok(());
        }
        let mut images = [Image::default(), Image::default()];
        let unusable = |why: String| self.after.unusable(&why);
        self.decoders[0].decode_old(key, value, self.ts, &mut images[0]).map_err(unusable)?;
        self.decoders[1].decode(key, value, self.ts, &mut images[1]).map_err(unusable)?;
        for candidate in &mut self.candidates {
            let is_plain = |places: &[usize; 2]| {
                let values = [0, 1].map(|side| {
                    let value = images[side].view().values().nth(places[side])?;
                    let column = &self.decoders[side].schema().columns[places[side]];
                    (!value.is_null()).then_some((column, value))
                });
                match values {
                    [Some(old), Some(new)] if old.0.crosses_zones_to(new.0) => {
                        is_same_moment(old, new, &candidate.zone)
                    }
                    [Some(old), Some(new)] => is_same_text(old, new),
                    [old, new] => old.is_none() && new.is_none(),
                }
            };
            if self.settles_dates || !self.columns.iter().all(is_plain) {
                let (row, bytes) = ConvertedRows::encode_row(images.each_ref().map(Image::view));
                candidate.rows.push(row);
                candidate.bytes += bytes;
            }
        }
        self.candidates.retain(|candidate| candidate.bytes <= ROW_BYTES_MAX);
        Ok(())
    }

    /// With too many rows to carry, the target is left to judge its own values. It cannot judge a zone.
    pub fn finish(self, change: &mut Change) {
        let [old, _] = self.decoders;
        match self.candidates.into_iter().next() {
            Some(Candidate { name, rows, .. }) => {
                change.zone = if self.crosses_zones { name } else { String::new() };
                change.converted_rows = (!rows.is_empty())
                    .then_some(ConvertedRows { before: old.schema().clone(), rows });
            }
            None if self.crosses_zones => change.occasion = Occasion::UnseenRows,
            None => {}
        }
    }
}

/// Whether every server converts all values in the same way.
fn converts_alike(old: &Column, new: &Column) -> bool {
    use Family::*;
    matches!((old.kind.family(), new.kind.family()), (Exact, Exact | Float) | (Float, Float))
}

/// Whether the value reads the same before and after, in types that every server spells alike.
fn is_same_text(old: ColumnValue<'_>, new: ColumnValue<'_>) -> bool {
    use Family::*;
    let is_spelled_alike = match (old.0.kind.family(), new.0.kind.family()) {
        (Exact, Text) => !old.0.zerofill,
        (DateTime | Time | Label, Text) | (Text, Exact | Float | DateTime | Time | Label) => true,
        (from, to) => from == to,
    };
    is_spelled_alike && text(old) == text(new)
}

fn text((column, value): ColumnValue<'_>) -> Vec<u8> {
    match column.kind.family() {
        Family::Label => value.label(column).into_bytes(),
        _ => value.to_text(),
    }
}

/// Whether `new` is plainly what `old` becomes in `zone`.
fn is_same_moment(old: ColumnValue<'_>, new: ColumnValue<'_>, zone: &Zone) -> bool {
    let digits = |(column, value): ColumnValue<'_>| {
        let mut digits = zone.show(column, value).to_text();
        digits.retain(u8::is_ascii_digit);
        digits.resize(DIGITS_COMPARED, b'0');
        digits
    };
    let from = digits(old);
    let to = digits(new);
    // A time that the clocks show twice stands for either of two instants.
    let is_sure = zone.read(new.0, zone.show(new.0, new.1)) == new.1;
    let old_text = old.1.to_text();
    let has_fraction =
        old_text.splitn(2, |byte| *byte == b'.').skip(1).flatten().any(|it| *it != b'0');
    is_sure
        && match (new.0.kind, new.0.kind.family()) {
            (ColumnType::Date, _) => from[..8] == to[..8] && from[8..] != *b"2359",
            (ColumnType::Time, _) => from[8..] == to[..4],
            (_, Family::Exact | Family::Float) => from == to && !has_fraction,
            _ => from == to && matches!(old.0.kind.family(), Family::DateTime | Family::Text),
        }
}
