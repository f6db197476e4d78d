//! Keys as people type and read them.

use std::fmt;

use crate::{Error, Result, Span};

/// TiKV's own limit on a key.
pub const LENGTH_MAX: usize = 8 * 1024;

/// How `--start-key` and `--end-key` are spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Hex,
    Raw,
    /// Bytes as they are, with C's escapes.
    Escaped,
}

impl Format {
    pub fn decode(self, text: &[u8]) -> Result<Vec<u8>> {
        let key = match self {
            Self::Hex => hex::decode(text.trim_ascii()).map_err(|_| {
                Error::invalid(
                    "expected pairs of hex digits, without 0x; for text, use --format raw",
                )
            })?,
            Self::Raw => text.to_vec(),
            Self::Escaped => unescape(text)?,
        };
        if key.len() > LENGTH_MAX {
            return Err(Error::invalid(format!("a key has at most {LENGTH_MAX} bytes")));
        }
        Ok(key)
    }

    /// An empty `end` means no upper bound.
    pub fn decode_range(self, start: &[u8], end: &[u8]) -> Result<Span> {
        let start = self.decode(start).map_err(|error| error.context("invalid start-key"))?;
        let end = self.decode(end).map_err(|error| error.context("invalid end-key"))?;
        Some(Span::new(start, end))
            .filter(|span| !span.is_empty())
            .ok_or_else(|| Error::invalid("invalid key range: start-key must be below end-key"))
    }
}

/// Bytes on one line: printable UTF-8 as it is, and the rest as [`Format::Escaped`] reads it back.
pub struct Readable<'a>(pub &'a [u8]);

impl fmt::Display for Readable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                // Whatever Rust would escape could steer a terminal or hide text.
                if c == '\'' || c.escape_debug().len() == 1 {
                    fmt::Write::write_char(f, c)?;
                } else {
                    c.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().fmt(f)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

fn unescape(mut text: &[u8]) -> Result<Vec<u8>> {
    let mut key = Vec::with_capacity(text.len());
    while let Some((&byte, rest)) = text.split_first() {
        let (byte, used) = if byte == b'\\' { escape(rest)? } else { (byte, 0) };
        key.push(byte);
        text = &rest[used..];
    }
    Ok(key)
}

/// The byte that the text after a backslash stands for, and how much of that text it takes.
fn escape(text: &[u8]) -> Result<(u8, usize)> {
    let number = |digits: Option<&[u8]>, radix| {
        let add = |sum, &digit| Some(sum * radix + char::from(digit).to_digit(radix)?);
        Some((u8::try_from(digits?.iter().try_fold(0, add)?).ok()?, 3))
    };
    match text.first() {
        Some(b'x') => number(text.get(1..3), 16),
        Some(b'0'..=b'7') => number(text.get(..3), 8),
        Some(letter) => b"abfnrtv\\'\""
            .iter()
            .position(|known| known == letter)
            .map(|index| (b"\x07\x08\x0c\n\r\t\x0b\\'\""[index], 1)),
        None => None,
    }
    .ok_or_else(|| {
        let shown = Readable(&text[..text.len().min(3)]);
        Error::invalid(format!(
            "bad escape \\{shown}; use \\xHH, \\ooo, \\\\ or a letter such as \\n"
        ))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_format_decodes() {
        assert_eq!(Format::Hex.decode(b"6A6b").unwrap(), b"jk");
        assert_eq!(Format::Raw.decode(b"\\n\xff").unwrap(), b"\\n\xff");
        assert_eq!(
            Format::Escaped.decode(br#"k\x00\377\a\v\\\""#).unwrap(),
            b"k\0\xff\x07\x0b\\\""
        );
    }

    #[test]
    fn bad_spellings_are_refused() {
        for bad in ["abc", "0x61", "zz"] {
            assert!(Format::Hex.decode(bad.as_bytes()).is_err(), "{bad}");
        }
        for bad in [r"a\", r"\q", r"\xg0", r"\x+1", r"\x1", r"\400", r"\12", r"\128"] {
            assert!(Format::Escaped.decode(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn text_stays_readable_and_terminal_codes_do_not() {
        let bytes = ["ключ's \u{202e}\x1b[2J\n".as_bytes(), b"\xff"].concat();
        assert_eq!(Readable(&bytes).to_string(), r"ключ's \xe2\x80\xae\x1b[2J\n\xff");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_shown_can_be_typed_back(key: Vec<u8>) {
            let shown = Readable(&key).to_string();
            prop_assert_eq!(Format::Escaped.decode(shown.as_bytes()).unwrap(), key);
        }
    }
}
