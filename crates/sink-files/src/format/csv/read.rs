//! From lines back to rows.

use spanfeed_core::Ts;
use spanfeed_schema::text::parse;
use spanfeed_schema::{Column, Family, Image, Value, Zone};

use super::dialect::{BinaryEncoding, Dialect};
use crate::format::ReadRow;

/// The error says what is wrong with the line.
type Read<T> = Result<T, &'static str>;

/// It needs `include-commit-ts`.
pub(crate) struct CsvReader<'a> {
    pub dialect: &'a Dialect,
    pub columns: &'a [Column],
    pub zone: &'a Zone,
}

/// `None` stands for NULL.
type Cell = Option<Vec<u8>>;

struct Line {
    op: Vec<u8>,
    ts: Ts,
    is_half_of_update: bool,
    row_id: Option<i64>,
    image: Image,
}

impl CsvReader<'_> {
    /// Takes the first change from `input`. `None` if that does not hold all of it, and then `input`
    /// stays as it was.
    pub fn take_row(&self, input: &mut &[u8]) -> Read<Option<ReadRow>> {
        let mut rest = *input;
        let Some(line) = self.take_line(&mut rest)? else { return Ok(None) };
        let mut row = ReadRow { ts: line.ts, row_id: line.row_id, ..ReadRow::default() };
        row.is_update = line.is_half_of_update || line.op == b"U";
        match &line.op[..] {
            b"D" if line.is_half_of_update => {
                let Some(second) = self.take_line(&mut rest)? else { return Ok(None) };
                if second.op != b"I" || !second.is_half_of_update {
                    return Err("an update lacks its new values");
                }
                row.old = line.image;
                row.new = second.image;
            }
            b"D" => row.old = line.image,
            b"I" | b"U" => row.new = line.image,
            _ => return Err("a line's operation is none of I, U and D"),
        }
        *input = rest;
        Ok(Some(row))
    }

    fn take_line(&self, input: &mut &[u8]) -> Read<Option<Line>> {
        let Some(cells) = self.take_cells(input)? else { return Ok(None) };
        let Dialect { output_old_value, output_handle_key, .. } = *self.dialect;
        let leading = 4 + usize::from(output_old_value) + usize::from(output_handle_key);
        if cells.len() != leading + self.columns.len() {
            return Err("a line's cells are not those of its table and of the csv settings");
        }
        let text = |at: usize| cells[at].as_deref().unwrap_or_default();
        let mut image = Image::default();
        for (column, cell) in self.columns.iter().zip(&cells[leading..]) {
            self.push_value(column, cell.as_deref(), &mut image)?;
        }
        Ok(Some(Line {
            op: text(0).to_vec(),
            ts: Ts(parse(text(3)).ok_or("a line's fourth cell is no commit ts")?),
            is_half_of_update: output_old_value && text(4) == b"true",
            row_id: if output_handle_key { parse(text(leading - 1)) } else { None },
            image,
        }))
    }

    fn push_value(&self, column: &Column, text: Option<&[u8]>, image: &mut Image) -> Read<()> {
        match text {
            None => image.push(Value::Null),
            Some(text) if column.holds_bytes() => {
                let bytes = match self.dialect.binary_encoding_method {
                    BinaryEncoding::Base64 => base64_simd::STANDARD.decode_to_vec(text).ok(),
                    BinaryEncoding::Hex => hex::decode(text).ok(),
                };
                image.push(Value::Bytes(&bytes.ok_or("a binary value is not in its encoding")?));
            }
            // A label may look like a number.
            Some(text) if column.kind.family() == Family::Label => image.push(Value::Bytes(text)),
            Some(text) => image.push(self.zone.read(column, Value::from_text(column, text))),
        }
        Ok(())
    }

    fn take_cells(&self, input: &mut &[u8]) -> Read<Option<Vec<Cell>>> {
        let delimiter = self.dialect.delimiter.as_bytes();
        let terminator = self.dialect.terminator.as_bytes();
        let mut cells = Vec::new();
        loop {
            let cell = match self.dialect.quote() {
                Some(quote) if input.first() == Some(&quote) => take_quoted(input, quote).map(Some),
                _ => self.take_bare(input),
            };
            let Some(cell) = cell else { return Ok(None) };
            cells.push(cell);
            if let Some(rest) = input.strip_prefix(terminator) {
                *input = rest;
                return Ok(Some(cells));
            }
            match input.strip_prefix(delimiter) {
                Some(rest) => *input = rest,
                None if delimiter.starts_with(input) || terminator.starts_with(input) => {
                    return Ok(None);
                }
                None => return Err("a cell goes on after its closing quote"),
            }
        }
    }

    /// `None` if the cell has no end.
    fn take_bare(&self, input: &mut &[u8]) -> Option<Cell> {
        let Dialect { delimiter, terminator, null, quote, .. } = self.dialect;
        let whole = *input;
        let mut text = Vec::new();
        while !input.starts_with(delimiter.as_bytes()) && !input.starts_with(terminator.as_bytes())
        {
            let byte = match *input.split_off_first()? {
                b'\\' if quote.is_empty() => match *input.split_off_first()? {
                    b'n' => b'\n',
                    b'r' => b'\r',
                    escaped => escaped,
                },
                byte => byte,
            };
            text.push(byte);
        }
        let spelling = &whole[..whole.len() - input.len()];
        Some((spelling != null.as_bytes()).then_some(text))
    }
}

/// `None` if the cell has no end.
fn take_quoted(input: &mut &[u8], quote: u8) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        // Past the opening quote, or the second of a pair.
        let rest = &input[1..];
        let end = rest.iter().position(|&byte| byte == quote)?;
        text.extend_from_slice(&rest[..end]);
        *input = &rest[end + 1..];
        if *input.first()? != quote {
            return Some(text);
        }
        text.push(quote);
    }
}
