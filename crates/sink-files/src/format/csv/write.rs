//! From rows to lines. No cell takes an allocation.

use std::fmt::{Display, LowerExp};
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use spanfeed_core::{Error, Result};
use spanfeed_schema::text::{parse, write_integer};
use spanfeed_schema::{Column, ColumnType, Flags, PhysicalTable, RowOp, RowValues, Value, Zone};
use spanfeed_tidb::keys;

use super::dialect::{BinaryEncoding, Dialect};
use crate::format::FileEncoder;
use crate::format::chunks::Chunks;

const ANY_WRITE: &str = "a vector takes any write";
const LIKE_NULL: &str =
    "a text that is spelt as NULL is; give sink.csv a quote, or a null that no text has";
const REPEATED_HOUR: &str = "a time that the feed's zone shows twice, and a reader would take it for \
    the earlier; use a feed in a zone without summer time, such as UTC, or add \
    allow-ambiguous-timestamps=true to the sink URI";

pub(crate) struct CsvEncoder {
    pub dialect: Dialect,
    pub zone: Zone,
    pub allows_ambiguous_timestamps: bool,
}

pub(crate) struct CsvFile {
    encoder: Arc<CsvEncoder>,
    table: Arc<PhysicalTable>,
    shown: Vec<usize>,
    /// The columns of the primary key, in its order.
    primary_key: Vec<usize>,
    /// The cells of the table's name and its database's, each after a delimiter.
    names: Vec<u8>,
    /// For a text that must be put together before it is quoted.
    scratch: Vec<u8>,
    content: Chunks,
}

/// What a column holds that a line cannot carry.
type Unfit = &'static str;

impl CsvEncoder {
    pub fn begin_file(self: &Arc<Self>, table: Arc<PhysicalTable>, shown: Vec<usize>) -> CsvFile {
        let schema = &table.schema;
        let mut names = Vec::new();
        for name in [&schema.name, &schema.db] {
            names.extend_from_slice(self.dialect.delimiter.as_bytes());
            self.write_text(name.as_bytes(), &mut names);
        }
        let is_primary = |at: &usize| schema.columns[*at].has(Flags::PRIMARY);
        let primary =
            schema.unique_keys.iter().find(|key| key.name.eq_ignore_ascii_case("PRIMARY"));
        let primary = primary.filter(|key| key.columns.iter().all(is_primary));
        // A column that the feed leaves out must not show in the handle.
        let key_columns = primary.into_iter().flat_map(|key| key.columns.iter().copied());
        let primary_key = key_columns.filter(|at| shown.contains(at)).collect();
        let content = Chunks::default();
        CsvFile {
            encoder: self.clone(),
            table,
            shown,
            primary_key,
            names,
            scratch: Vec::new(),
            content,
        }
    }

    #[inline]
    fn write_cell(
        &self,
        column: &Column,
        value: Value<'_>,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), Unfit> {
        let start = out.len();
        match value {
            Value::Null => {
                out.extend_from_slice(self.dialect.null.as_bytes());
                return Ok(());
            }
            Value::Int(number) => write_integer(out, number),
            Value::UInt(number) if matches!(column.kind, ColumnType::Enum | ColumnType::Set) => {
                scratch.clear();
                write_labels(column, number, scratch);
                self.write_text(scratch, out);
            }
            Value::UInt(number) => write_integer(out, number),
            Value::Float(number) => write_float(out, number),
            Value::Double(number) => write_float(out, number),
            Value::Bytes(bytes) if column.holds_bytes() => {
                scratch.clear();
                self.write_binary(bytes, scratch);
                self.write_text(scratch, out);
            }
            Value::Bytes(text) | Value::Json(text) => self.write_text(text, out),
            Value::Decimal(_) | Value::Date(_) | Value::DateTime(_) | Value::Time(_) => {
                let shown = self.zone.show(column, value);
                if !self.allows_ambiguous_timestamps && self.zone.read(column, shown) != value {
                    return Err(REPEATED_HOUR);
                }
                scratch.clear();
                shown.write_text(scratch);
                self.write_text(scratch, out);
            }
        }
        if self.dialect.quote.is_empty() && out[start..] == *self.dialect.null.as_bytes() {
            return Err(LIKE_NULL);
        }
        Ok(())
    }

    #[inline]
    fn write_text(&self, text: &[u8], out: &mut Vec<u8>) {
        let Some(quote) = self.dialect.quote() else { return self.write_escaped(text, out) };
        out.push(quote);
        if text.contains(&quote) {
            for part in text.split_inclusive(|&byte| byte == quote) {
                out.extend_from_slice(part);
                if part.ends_with(&[quote]) {
                    out.push(quote);
                }
            }
        } else {
            out.extend_from_slice(text);
        }
        out.push(quote);
    }

    fn write_escaped(&self, mut text: &[u8], out: &mut Vec<u8>) {
        let delimiter = self.dialect.delimiter.as_bytes();
        while let Some(&byte) = text.first() {
            let mut taken = 1;
            match byte {
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\\' => out.extend_from_slice(b"\\\\"),
                // A delimiter's first bytes at the end of a cell could join the one that follows.
                _ if text.starts_with(delimiter) || delimiter.starts_with(text) => {
                    taken = delimiter.len().min(text.len());
                    out.extend(text[..taken].iter().flat_map(|&byte| [b'\\', byte]));
                }
                _ => out.push(byte),
            }
            text = &text[taken..];
        }
    }

    fn write_binary(&self, bytes: &[u8], out: &mut Vec<u8>) {
        match self.dialect.binary_encoding_method {
            BinaryEncoding::Base64 => base64_simd::STANDARD.encode_append(bytes, out),
            BinaryEncoding::Hex => {
                out.resize(2 * bytes.len(), 0);
                hex::encode_to_slice(bytes, out).expect("it has been given the room");
            }
        }
    }
}

impl CsvFile {
    #[inline]
    fn write_line(&mut self, op: &[u8], row: &RowValues<'_>, image: &[Value<'_>]) -> Result<()> {
        let Self { encoder, table, shown, primary_key, names, scratch, content } = self;
        let dialect = &encoder.dialect;
        let delimiter = dialect.delimiter.as_bytes();
        let out = &mut content.last;
        encoder.write_text(op, out);
        out.extend_from_slice(names);
        if dialect.include_commit_ts {
            out.extend_from_slice(delimiter);
            write_integer(out, row.ts.0);
        }
        if dialect.output_old_value {
            out.extend_from_slice(delimiter);
            out.extend_from_slice(if row.is_update() { b"true" } else { b"false" });
        }
        if dialect.output_handle_key {
            out.extend_from_slice(delimiter);
            scratch.clear();
            write_handle(row, primary_key, scratch);
            encoder.write_text(scratch, out);
        }
        for &at in &*shown {
            let column = &table.schema.columns[at];
            out.extend_from_slice(delimiter);
            encoder.write_cell(column, image[at], scratch, out).map_err(|unfit| {
                Error::invalid(format!(
                    "at ts {}, column {} of table {} holds {unfit}",
                    row.ts, column.name, table.schema
                ))
            })?;
        }
        out.extend_from_slice(dialect.terminator.as_bytes());
        Ok(())
    }
}

impl FileEncoder for CsvFile {
    fn push(&mut self, row: &RowValues<'_>) -> Result<()> {
        match row.op() {
            RowOp::Insert => self.write_line(b"I", row, &row.new)?,
            RowOp::Delete => self.write_line(b"D", row, &row.old)?,
            RowOp::Update if self.encoder.dialect.output_old_value => {
                self.write_line(b"D", row, &row.old)?;
                self.write_line(b"I", row, &row.new)?;
            }
            RowOp::Update => self.write_line(b"U", row, &row.new)?,
        }
        self.content.end_row();
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.content.bytes()
    }

    fn memory_bytes(&self) -> usize {
        self.content.memory_bytes() + self.scratch.capacity() + size_of_val(&self.shown[..])
    }

    fn finish(self: Box<Self>) -> BoxFuture<'static, Result<Vec<Bytes>>> {
        future::ok(self.content.finish()).boxed()
    }
}

/// An integer, or the values of a clustered key in braces.
fn write_handle(row: &RowValues<'_>, primary_key: &[usize], out: &mut Vec<u8>) {
    if let Some(id) = keys::row_id(row.key) {
        return write_integer(out, id);
    }
    out.push(b'{');
    for (count, &at) in primary_key.iter().enumerate() {
        if count > 0 {
            out.extend_from_slice(b", ");
        }
        row.image()[at].write_text(out);
    }
    out.push(b'}');
}

fn write_labels(column: &Column, number: u64, out: &mut Vec<u8>) {
    if column.kind == ColumnType::Enum {
        let label = number.checked_sub(1).and_then(|at| column.labels.get(at as usize));
        return out.extend_from_slice(label.map_or(&[], |label| label.as_bytes()));
    }
    let chosen = column.labels.iter().zip(0..64).filter(|(_, bit)| (number >> bit) & 1 == 1);
    for (count, (label, _)) in chosen.enumerate() {
        if count > 0 {
            out.push(b',');
        }
        out.extend_from_slice(label.as_bytes());
    }
}

/// As Go's `%v` does: the shortest digits, with an exponent below 1e-4 and from 1e6.
fn write_float<F: Copy + Into<f64> + Display + LowerExp>(out: &mut Vec<u8>, number: F) {
    if !(1e-3..1e5).contains(&number.into().abs()) {
        let start = out.len();
        write!(out, "{number:e}").expect(ANY_WRITE);
        let digits_end = out.iter().rposition(|&byte| byte == b'e').unwrap_or(start);
        let exponent: i32 = parse(&out[digits_end + 1..]).unwrap_or(0);
        if !(-4..6).contains(&exponent) {
            out.truncate(digits_end);
            return write!(out, "e{exponent:+03}").expect(ANY_WRITE);
        }
        out.truncate(start);
    }
    write!(out, "{number}").expect(ANY_WRITE);
}
