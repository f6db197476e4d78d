//! Numbers and strings as text.

use std::io::Write;
use std::str::FromStr;

#[inline]
pub fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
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
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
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
