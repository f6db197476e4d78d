//! Numbers and times as text.

use std::io::Write;
use std::str::FromStr;

/// A date and a time as fields, since lax SQL modes allow month 0 and February 31.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub year: u32,
    pub month: u32,
    pub day: u32,
    pub hour: u32,
    pub minute: u32,
    pub second: u32,
    pub micros: u32,
}

impl Moment {
    /// Reads `2024-05-06`, with or without ` 07:08:09` and a fraction.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let (date, time) = text.split_once(' ').unwrap_or((text, "0:0:0"));
        let ([year, month, day], (whole, micros)) = (three(date, '-')?, fraction(time)?);
        let [hour, minute, second] = three(whole, ':')?;
        Some(Self { year, month, day, hour, minute, second, micros })
    }

    /// `None` for a day that no calendar has.
    pub fn civil(self) -> Option<jiff::civil::DateTime> {
        let [month, day, hour, minute, second] =
            [self.month, self.day, self.hour, self.minute, self.second].map(|it| it.min(99) as i8);
        let (year, nanos) = (self.year.try_into().ok()?, self.micros as i32 * 1000);
        jiff::civil::DateTime::new(year, month, day, hour, minute, second, nanos).ok()
    }

    /// Microseconds since 1970, reading it as UTC.
    pub fn unix_micros(self) -> Option<i64> {
        let since = self.civil()?.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0));
        since.as_micros().try_into().ok()
    }

    #[inline]
    pub fn write_date(self, out: &mut Vec<u8>) {
        write_padded(out, self.year, 4);
        for part in [self.month, self.day] {
            out.push(b'-');
            write_padded(out, part, 2);
        }
    }

    #[inline]
    pub fn write_time(self, out: &mut Vec<u8>, digits: usize) {
        write_padded(out, self.hour, if self.hour < 100 { 2 } else { 3 });
        for part in [self.minute, self.second] {
            out.push(b':');
            write_padded(out, part, 2);
        }
        if digits > 0 {
            out.push(b'.');
            write_padded(out, self.micros, 6);
            out.truncate(out.len() + digits - 6);
        }
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>, digits: usize) {
        self.write_date(out);
        out.push(b' ');
        self.write_time(out, digits);
    }
}

/// The microseconds of a TIME.
pub fn parse_duration(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok()?;
    let (whole, micros) = fraction(text.trim_start_matches('-'))?;
    let [hours, minutes, seconds] = three(whole, ':')?.map(i64::from);
    if hours > 999 || minutes > 59 || seconds > 59 {
        return None;
    }
    let size = ((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + i64::from(micros);
    Some(if text.starts_with('-') { -size } else { size })
}

pub fn write_duration(out: &mut Vec<u8>, micros: i64, digits: usize) {
    out.extend((micros < 0).then_some(b'-'));
    let (seconds, micros) = (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    let [hour, minute, second, micros] =
        [seconds / 3600, seconds / 60 % 60, seconds % 60, micros].map(|part| part as u32);
    Moment { hour, minute, second, micros, ..Moment::default() }.write_time(out, digits);
}

#[inline]
pub fn parse<T: FromStr>(cell: &[u8]) -> Option<T> {
    str::from_utf8(cell).ok()?.parse().ok()
}

#[inline]
pub fn write_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The last `digits` digits of `number`.
#[inline]
pub fn write_padded(out: &mut Vec<u8>, mut number: u32, digits: usize) {
    let mut text = [b'0'; 9];
    for digit in text[..digits].iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    out.extend_from_slice(&text[..digits]);
}

/// The shortest digits, with an exponent where Go's JSON has one: below 1e-6 and from 1e21.
pub fn write_float<F>(out: &mut Vec<u8>, number: F)
where
    F: Copy + Into<f64> + std::fmt::Display + std::fmt::LowerExp,
{
    let size = number.into().abs();
    let written = match size {
        1e21.. => write!(out, "{}", format!("{number:e}").replace('e', "e+")),
        ..1e-6 if size > 0.0 => write!(out, "{number:e}"),
        _ => write!(out, "{number}"),
    };
    written.expect("a vector takes any write");
}

/// Appends `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
#[inline]
pub fn write_quoted(out: &mut Vec<u8>, text: &[u8]) {
    // No early exit, so that the compiler checks many bytes at once.
    let is_odd = |byte: u8| !(b' '..0x80).contains(&byte) | (byte == b'"') | (byte == b'\\');
    if text.iter().fold(false, |any, &byte| any | is_odd(byte)) {
        return serde_json::to_writer(out, &String::from_utf8_lossy(text))
            .expect("a vector takes any string");
    }
    out.reserve(text.len() + 2);
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}

fn three(text: &str, separator: char) -> Option<[u32; 3]> {
    let mut parts = text.splitn(3, separator).map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}

/// What precedes the point, and the microseconds after it.
fn fraction(text: &str) -> Option<(&str, u32)> {
    let (whole, digits) = text.split_once('.').unwrap_or((text, "0"));
    let number: u32 = digits.parse().ok()?;
    Some((whole, number * 10u32.pow(6u32.checked_sub(digits.len().try_into().ok()?)?)))
}
