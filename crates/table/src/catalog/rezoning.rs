//! Finds the rows that a target cannot convert by itself when a column changes to or from TIMESTAMP.
//!
//! TiDB converts the older rows in the zone of the DDL's session. But a client that writes while the
//! job runs converts its own row, in its own zone. At the DDL's ts each row holds both values.

use spanfeed_core::{Result, Span, Ts};

use super::Known;
use crate::decode::Decoder;
use crate::definition::{Change, Definition, Occasion, Strays};
use crate::stream::{Cell, cells};
use crate::{Column, Kind, Zone, keys};

/// They travel inside the DDL.
const STRAY_BYTES_MAX: usize = 2 << 20;
/// Year, month, day, hour and minute. Seconds may have been rounded, and no zone moves them.
const DIGITS_COMPARED: usize = 12;

/// It takes all rows of the table, as they are at the DDL's ts.
pub struct Rezoning {
    after: Known,
    ts: Ts,
    decoders: [Decoder; 2],
    /// The places of each such column in the old image and in the new.
    columns: Vec<[usize; 2]>,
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

impl Rezoning {
    /// `None` unless `change` has such a column. `session` is the zone of the DDL's session.
    pub(super) fn of(
        before: &Known,
        after: &Known,
        change: &Change,
        ts: Ts,
        [session, feed]: [&Zone; 2],
    ) -> Result<Option<Self>> {
        let (Some(Definition::Table(old)), Some(Definition::Table(new))) =
            (&change.before, &change.after)
        else {
            return Ok(None);
        };
        let pairs = new
            .columns
            .iter()
            .filter_map(|it| Some([&old.column_with_id(it.id)?.column, &it.column]));
        let pairs = Vec::from_iter(pairs.filter(|[old, new]| old.crosses_zones_to(new)));
        if pairs.is_empty() {
            return Ok(None);
        }
        let decoder = |known: &Known| {
            Decoder::new(&known.info, known.names().0, feed).map_err(|why| known.unusable(&why))
        };
        let decoders = [decoder(before)?, decoder(after)?];
        let places = |[old, new]: [&Column; 2]| {
            Some([
                decoders[0].table.column_named(&old.name)?,
                decoders[1].table.column_named(&new.name)?,
            ])
        };
        // MySQL knows every offset, and names only if its owner has loaded them.
        let names = [Some(session.offset_at(ts)), session.name()];
        let candidate = |name: String| {
            Ok(Candidate { zone: Zone::named(&name)?, name, rows: Vec::new(), bytes: 0 })
        };
        Ok(Some(Self {
            after: after.clone(),
            ts,
            columns: pairs.into_iter().filter_map(places).collect(),
            decoders,
            candidates: names.into_iter().flatten().map(candidate).collect::<Result<_>>()?,
        }))
    }

    pub fn spans(&self) -> Vec<Span> {
        self.after.info.physical_ids().into_iter().map(keys::records).collect()
    }

    pub fn take(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut images = [Vec::new(), Vec::new()];
        for (decoder, image) in self.decoders.iter().zip(&mut images) {
            decoder.decode(key, value, self.ts, image).map_err(|why| self.after.unusable(&why))?;
        }
        for candidate in &mut self.candidates {
            let differs = |places: &[usize; 2]| {
                let [old, new] = [0, 1].map(|side| {
                    let column = &self.decoders[side].table.columns[places[side]];
                    (column, cells(&images[side]).nth(places[side]).flatten())
                });
                !is_conversion(old, new, &candidate.zone)
            };
            if self.columns.iter().any(differs) {
                candidate.bytes += images[0].len() + images[1].len();
                candidate
                    .rows
                    .push(images.each_ref().map(|it| base64_simd::STANDARD.encode_to_string(it)));
            }
        }
        self.candidates.retain(|candidate| candidate.bytes <= STRAY_BYTES_MAX);
        Ok(())
    }

    pub fn finish(self, change: &mut Change) {
        let ([old, _], best) = (self.decoders, self.candidates.into_iter().next());
        match best {
            Some(Candidate { name, rows, .. }) => {
                change.zone = name;
                change.strays = (!rows.is_empty()).then(|| Strays { before: old.table, rows });
            }
            None => change.occasion = Occasion::UnseenRows,
        }
    }
}

/// Whether `new` is plainly what `old` becomes in `zone`.
fn is_conversion(old: (&Column, Cell<'_>), new: (&Column, Cell<'_>), zone: &Zone) -> bool {
    let digits = |(column, cell): (&Column, Cell<'_>)| {
        let mut digits = zone.show(column, cell?).into_owned();
        digits.retain(u8::is_ascii_digit);
        digits.resize(DIGITS_COMPARED, b'0');
        Some(digits)
    };
    let (Some(from), Some(to)) = (digits(old), digits(new)) else { return old.1 == new.1 };
    // A time that the clocks show twice stands for either of two instants.
    let is_sure = new.1.is_some_and(|cell| *zone.read(new.0, &zone.show(new.0, cell)) == *cell);
    is_sure
        && match new.0.kind {
            Kind::Date => from[..8] == to[..8],
            Kind::Time => from[8..] == to[..4],
            _ => from == to,
        }
}
