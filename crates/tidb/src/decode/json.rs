//! TiDB's binary JSON, as the text that TiDB prints.

use spanfeed_schema::text::{write_float, write_integer, write_quoted};
use spanfeed_schema::{DateTime, Time};

use super::bytes::{Decoded, SHORT, finite, split, take_unsigned, word};

/// TiDB's own limit is 100.
const DEPTH_MAX: usize = 200;
/// No byte of a sound document prints as more than this. Entries that share a value could.
const GROWTH_MAX: usize = 16;
const OBJECT: u8 = 0x01;
const ARRAY: u8 = 0x03;
const LITERAL: u8 = 0x04;
const STRING: u8 = 0x0c;
const OPAQUE: u8 = 0x0d;
const DATE: u8 = 0x0e;
const TIME: u8 = 0x11;

/// The length of the document that `bytes` begin with.
pub(super) fn length(bytes: &[u8]) -> Decoded<usize> {
    let (&kind, mut rest) = bytes.split_first().ok_or(SHORT)?;
    Ok(match kind {
        OBJECT | ARRAY => 1 + number(rest, 4)?,
        LITERAL => 2,
        TIME => 13,
        STRING | OPAQUE => {
            split(&mut rest, usize::from(kind == OPAQUE))?;
            take_string(&mut rest)?;
            bytes.len() - rest.len()
        }
        _ => 9,
    })
}

pub(super) fn write(bytes: &[u8], out: &mut Vec<u8>) -> Decoded<()> {
    let (&kind, body) = bytes.split_first().ok_or(SHORT)?;
    Printer { end: out.len() + GROWTH_MAX * bytes.len(), out }.value(kind, body, 0)
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    end: usize,
}

impl Printer<'_> {
    fn value(&mut self, kind: u8, mut body: &[u8], depth: usize) -> Decoded<()> {
        if depth > DEPTH_MAX || self.out.len() > self.end {
            return Err("its JSON is nested too deeply, or refers to itself");
        }
        let out = &mut *self.out;
        let body = &mut body;
        match kind {
            OBJECT | ARRAY => self.container(kind == OBJECT, body, depth)?,
            LITERAL => {
                let literal = ["null", "true", "false"].get(usize::from(split(body, 1)?[0]));
                out.extend_from_slice(literal.ok_or("its JSON has an unknown literal")?.as_bytes());
            }
            0x09 => write_integer(out, i64::from_le_bytes(word(body)?)),
            0x0a => write_integer(out, u64::from_le_bytes(word(body)?)),
            0x0b => write_float(out, finite(f64::from_le_bytes(word(body)?))?),
            STRING => write_quoted(out, take_string(body)?),
            OPAQUE => {
                out.extend(format!("\"base64:type{}:", split(body, 1)?[0]).bytes());
                base64_simd::STANDARD.encode_append(take_string(body)?, out);
                out.push(b'"');
            }
            DATE..=TIME => {
                let packed = i64::from_le_bytes(word(body)?);
                out.push(b'"');
                match kind {
                    DATE => unpack(packed).write_date(out),
                    TIME => Time::new(packed / 1000, 6).write(out),
                    _ => unpack(packed).write(out),
                }
                out.push(b'"');
            }
            _ => return Err("its JSON has an unknown type"),
        }
        Ok(())
    }

    fn container(&mut self, is_object: bool, body: &[u8], depth: usize) -> Decoded<()> {
        let count = number(body, 0)?;
        let from = |offset: usize| body.get(offset..).ok_or(SHORT);
        let values = 8 + if is_object { 6 * count } else { 0 };
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            self.out.extend_from_slice(if index > 0 { b", " } else { b"" });
            if is_object {
                let length = u16::from_le_bytes(word(&mut from(12 + 6 * index)?)?);
                let key = split(&mut from(number(body, 8 + 6 * index)?)?, length.into())?;
                write_quoted(self.out, key);
                self.out.extend_from_slice(b": ");
            }
            let (&kind, entry) = from(values + 5 * index)?.split_first().ok_or(SHORT)?;
            let value = if kind == LITERAL { entry } else { from(number(entry, 0)?)? };
            self.value(kind, value, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }
}

fn number(bytes: &[u8], at: usize) -> Decoded<usize> {
    word(&mut bytes.get(at..).ok_or(SHORT)?).map(|word| u32::from_le_bytes(word) as usize)
}

fn take_string<'a>(from: &mut &'a [u8]) -> Decoded<&'a [u8]> {
    let length = usize::try_from(take_unsigned(from)?).map_err(|_| SHORT)?;
    split(from, length)
}

/// Not the packing that a column has.
fn unpack(packed: i64) -> DateTime {
    let bits = |shift: u32, count: u32| packed >> shift & ((1 << count) - 1);
    DateTime {
        year: bits(50, 14) as u16,
        month: bits(46, 4) as u8,
        day: bits(41, 5) as u8,
        hour: bits(36, 5) as u8,
        minute: bits(30, 6) as u8,
        second: bits(24, 6) as u8,
        micros: bits(4, 20) as u32,
        fraction_digits: 6,
    }
}
