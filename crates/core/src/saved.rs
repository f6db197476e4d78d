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

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8. All else stays as it is.
pub fn text(bytes: &[u8]) -> Cow<'_, [u8]> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = rest.as_chunks() else { return None };
        String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok()
    };
    let decoded = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => return rest.into(),
    };
    decoded.map_or(bytes.into(), |text| text.into_bytes().into())
}

/// The same without indentation and carriage returns, for a token or PEM. A bundle of certificates
/// is files joined together, so any line can begin with a byte-order mark.
pub fn credentials(bytes: &[u8]) -> Vec<u8> {
    let text = text(bytes);
    let lines = text.split(|&byte| byte == b'\n');
    let bare = lines.map(|line| line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii());
    Vec::from_iter(bare).join(&b'\n')
}
