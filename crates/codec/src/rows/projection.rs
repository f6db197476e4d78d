//! The columns of one table that messages show, and what every format asks of their values.

use std::sync::Arc;

use spanfeed_core::{Error, Result};
use spanfeed_schema::{Column, ColumnType, PhysicalTable, RowValues, Value, Zone};

use super::exactness::{NOT_UTF8, REPEATED_HOUR, Unfit};
use super::spelling::quoted;
use crate::options::Options;

pub struct Projection {
    pub table: Arc<PhysicalTable>,
    /// The columns that messages show, and those of them that identify a row.
    pub shown: Vec<usize>,
    pub handle: Vec<usize>,
    pub zone: Zone,
    pub deletes_only_keys: bool,
    /// The shown columns that are text, and those that are times which must be unambiguous in `zone`.
    texts: Vec<usize>,
    local_times: Vec<usize>,
    /// Each column's name in quotes, with a colon.
    labels: Vec<Vec<u8>>,
}

pub struct ProjectionOptions {
    pub deletes_only_keys: bool,
    allows_ambiguous_timestamps: bool,
    zone: Zone,
}

/// How much of a row a message holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent<'a> {
    Whole,
    /// The row is too large.
    KeyOnly,
    /// The same, and the whole is stored at this location.
    Claim(&'a str),
}

impl ProjectionOptions {
    pub fn read(options: &Options<'_>, zone: &Zone) -> Result<Self> {
        Ok(Self {
            deletes_only_keys: options.file_flag("delete-only-output-handle-key-columns")
                == Some(true),
            allows_ambiguous_timestamps: options.is_on("allow-ambiguous-timestamps")?,
            zone: zone.clone(),
        })
    }
}

impl Projection {
    pub fn new(table: Arc<PhysicalTable>, shown: Vec<usize>, options: &ProjectionOptions) -> Self {
        let columns = &table.schema.columns;
        let shown_where = |is_wanted: fn(&Column) -> bool| {
            Vec::from_iter(shown.iter().copied().filter(|&at| is_wanted(&columns[at])))
        };
        let local_times = match options.allows_ambiguous_timestamps {
            true => Vec::new(),
            false => shown_where(|column| column.kind == ColumnType::Timestamp),
        };
        Self {
            handle: table.schema.key_among(&shown).unwrap_or_default(),
            zone: options.zone.clone(),
            deletes_only_keys: options.deletes_only_keys,
            texts: shown_where(|column| column.kind.is_string() && !column.holds_bytes()),
            local_times,
            labels: columns
                .iter()
                .map(|column| [&quoted(&column.name)[..], b":"].concat())
                .collect(),
            shown,
            table,
        }
    }

    #[inline]
    pub fn column(&self, at: usize) -> &Column {
        &self.table.schema.columns[at]
    }

    /// About what a message takes for the columns' names, and for the event's own fields.
    pub fn overhead_bytes(&self) -> usize {
        64 * self.labels.len() + 256
    }

    /// TiDB checks no bytes of a `latin1` column, and those of others only by default.
    #[inline]
    pub fn check_texts(&self, row: &RowValues<'_>) -> Result<()> {
        for &at in &self.texts {
            let mut texts = both_values(row, at).filter_map(Value::as_bytes);
            if texts.any(|text| str::from_utf8(text).is_err()) {
                return Err(self.refuse(row, at, NOT_UTF8));
            }
        }
        Ok(())
    }

    /// For a format that shows a TIMESTAMP in the feed's zone: whether it can be read back from that.
    #[inline]
    pub fn check_local_times(&self, row: &RowValues<'_>) -> Result<()> {
        for &at in &self.local_times {
            let column = self.column(at);
            let survives = |value| self.zone.read(column, self.zone.show(column, value)) == value;
            if !both_values(row, at).all(survives) {
                return Err(self.refuse(row, at, REPEATED_HOUR));
            }
        }
        Ok(())
    }

    /// The error for a value that a message cannot carry.
    #[cold]
    pub fn refuse(&self, row: &RowValues<'_>, at: usize, unfit: Unfit) -> Error {
        Error::invalid(format!(
            "at ts {}, column {} of table {} holds {unfit}",
            row.ts,
            self.column(at).name,
            self.table.schema,
        ))
    }

    #[inline]
    pub fn columns_of(&self, row: &RowValues<'_>, extent: Extent<'_>) -> &[usize] {
        let only_keys = extent != Extent::Whole || (self.deletes_only_keys && row.new.is_empty());
        if only_keys { &self.handle } else { &self.shown }
    }

    /// A JSON object with a member for each of `columns`.
    #[inline]
    pub fn write_object(
        &self,
        out: &mut Vec<u8>,
        columns: impl Iterator<Item = usize>,
        mut member: impl FnMut(&mut Vec<u8>, usize),
    ) {
        out.push(b'{');
        for (count, at) in columns.enumerate() {
            if count > 0 {
                out.push(b',');
            }
            out.extend_from_slice(&self.labels[at]);
            member(out, at);
        }
        out.push(b'}');
    }
}

/// Those of `columns` that an update's old image shows.
#[inline]
pub fn old_columns<'a>(
    row: &'a RowValues<'_>,
    columns: &'a [usize],
    only_updated: bool,
) -> impl Iterator<Item = usize> + Clone + 'a {
    columns.iter().copied().filter(move |&at| !only_updated || row.old[at] != row.new[at])
}

/// A column's value in each image that the row has.
#[inline]
fn both_values<'a>(row: &RowValues<'a>, at: usize) -> impl Iterator<Item = Value<'a>> {
    [row.old.get(at), row.new.get(at)].into_iter().flatten().copied()
}
