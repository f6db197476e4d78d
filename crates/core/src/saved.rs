//! The content of a file as editors and shells save it.

use std::borrow::Cow;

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
