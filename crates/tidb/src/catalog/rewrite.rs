//! Finds the rows that a target may not convert as the source did, when a column's type changes.
//!
//! TiKV sends none of the rows that TiDB rewrites, so a target converts its own. Servers agree on
//! plain values and not on odd ones. And to or from TIMESTAMP, TiDB converts in the zone of the DDL's
//! session, but a client that writes while the job runs uses its own. At the DDL's ts each row holds
//! both the old value and the new, so these strays can be told.

use std::borrow::Cow;

use spanfeed_core::{Result, Span, Ts};

use super::CatalogTable;
use crate::decode::Decoder;
use crate::keys;
use crate::stream::cells;
use spanfeed_schema::definition::{Change, Definition, Occasion, Strays};
use spanfeed_schema::{Column, ColumnType, Family, Zone};

/// They travel inside the DDL.
const STRAY_BYTES_MAX: usize = 2 << 20;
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
    /// The job has stored its own date in rows that had none, so any row may be a stray.
    settles_dates: bool,
    /// In order of preference. One is given up when it leaves too many strays.
    candidates: Vec<Candidate>,
}

/// A zone in which the target could convert.
struct Candidate {
    name: String,
    zone: Zone,
    rows: Vec<[String; 2]>,
    bytes: usize,
}

/// A column, and a cell of it that is not NULL.
type Value<'a> = (&'a Column, &'a [u8]);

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
        let decoder = |known: &CatalogTable| {
            Decoder::new(&known.info, known.names().0, feed).map_err(|why| known.unusable(&why))
        };
        let decoders = [decoder(before)?, decoder(after)?];
        let places = |[old, new]: [&Column; 2]| {
            Some([
                decoders[0].table.column_named(&old.name)?,
                decoders[1].table.column_named(&new.name)?,
            ])
        };
        let crosses_zones = pairs.iter().any(|[old, new]| old.crosses_zones_to(new));
        // MySQL knows every offset, and names only if its owner has loaded them.
        let names = [Some(session.offset_at(ts)), session.name().filter(|_| crosses_zones)];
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
        let mut images = [Vec::new(), Vec::new()];
        for (decoder, image) in self.decoders.iter().zip(&mut images) {
            decoder.decode(key, value, self.ts, image).map_err(|why| self.after.unusable(&why))?;
        }
        for candidate in &mut self.candidates {
            let is_plain = |places: &[usize; 2]| {
                let values = [0, 1].map(|side| {
                    let cell = cells(&images[side]).nth(places[side]).flatten()?;
                    Some((&self.decoders[side].table.columns[places[side]], cell))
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
                candidate.bytes += images[0].len() + images[1].len();
                candidate
                    .rows
                    .push(images.each_ref().map(|it| base64_simd::STANDARD.encode_to_string(it)));
            }
        }
        self.candidates.retain(|candidate| candidate.bytes <= STRAY_BYTES_MAX);
        Ok(())
    }

    /// With too many strays, the target is left to judge its own values. It cannot judge a zone.
    pub fn finish(self, change: &mut Change) {
        let [old, _] = self.decoders;
        let has_key = old.table.handle().next().is_some();
        match self.candidates.into_iter().find(|it| has_key || it.rows.is_empty()) {
            Some(Candidate { name, rows, .. }) => {
                change.zone = if self.crosses_zones { name } else { String::new() };
                change.strays = (!rows.is_empty()).then_some(Strays { before: old.table, rows });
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
fn is_same_text(old: Value<'_>, new: Value<'_>) -> bool {
    use Family::*;
    let is_spelled_alike = match (old.0.kind.family(), new.0.kind.family()) {
        (Exact, Text) => !old.0.zerofill,
        (Moment | Time | Label, Text) | (Text, Exact | Float | Moment | Time | Label) => true,
        (from, to) => from == to,
    };
    is_spelled_alike && text(old) == text(new)
}

fn text((column, cell): Value<'_>) -> Cow<'_, [u8]> {
    match column.kind.family() {
        Family::Label => column.label(cell).into_bytes().into(),
        _ => cell.into(),
    }
}

/// Whether `new` is plainly what `old` becomes in `zone`.
fn is_same_moment(old: Value<'_>, new: Value<'_>, zone: &Zone) -> bool {
    let digits = |(column, cell): Value<'_>| {
        let mut digits = zone.show(column, cell).into_owned();
        digits.retain(u8::is_ascii_digit);
        digits.resize(DIGITS_COMPARED, b'0');
        digits
    };
    let (from, to) = (digits(old), digits(new));
    // A time that the clocks show twice stands for either of two instants.
    let is_sure = *zone.read(new.0, &zone.show(new.0, new.1)) == *new.1;
    let has_fraction =
        old.1.splitn(2, |byte| *byte == b'.').skip(1).flatten().any(|it| *it != b'0');
    is_sure
        && match (new.0.kind, new.0.kind.family()) {
            (ColumnType::Date, _) => from[..8] == to[..8] && from[8..] != *b"2359",
            (ColumnType::Time, _) => from[8..] == to[..4],
            (_, Family::Exact | Family::Float) => from == to && !has_fraction,
            _ => from == to && matches!(old.0.kind.family(), Family::Moment | Family::Text),
        }
}
