//! The content of a file as editors and shells save it.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Read};

use crate::{Error, Result};

const BYTES_MAX: u64 = 4 << 20;

/// All of a file of certificates or keys, which the caller has tried to open. A device, or a large
/// file that was named by mistake, is refused.
pub fn read(name: impl Display, file: io::Result<impl Read>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match file.and_then(|file| file.take(BYTES_MAX + 1).read_to_end(&mut bytes)) {
        Ok(count) if count as u64 <= BYTES_MAX => Ok(bytes),
        Ok(_) => Err(Error::invalid(format!("{name} is larger than 4 MiB"))),
        Err(error) => Err(Error::invalid(format!("cannot read {name}: {error}"))),
    }
}

/// UTF-8, or UTF-16 with a byte-order mark, as UTF-8 without one. `None` if it is neither.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

/// The same as bytes, for a parser. What is not text stays as it is, for that parser to refuse.
pub fn text(bytes: &[u8]) -> Cow<'_, [u8]> {
    match decode(bytes) {
        Some(Cow::Borrowed(text)) => text.as_bytes().into(),
        Some(Cow::Owned(text)) => text.into_bytes().into(),
        None => bytes.into(),
    }
}

/// The same without indentation and carriage returns, for a token or PEM. A bundle of certificates
/// is files joined together, so any line can begin with a byte-order mark.
pub fn credentials(bytes: &[u8]) -> Vec<u8> {
    let text = text(bytes);
    let lines = text.split(|&byte| byte == b'\n');
    let bare = lines.map(|line| line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii());
    Vec::from_iter(bare).join(&b'\n')
}
