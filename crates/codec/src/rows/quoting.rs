//! Bytes as Go writes them in a string literal, without the quotes around it.

use std::fmt::Write;

const NAMED: [(char, char); 9] = [
    ('\x07', 'a'),
    ('\x08', 'b'),
    ('\x0c', 'f'),
    ('\n', 'n'),
    ('\r', 'r'),
    ('\t', 't'),
    ('\x0b', 'v'),
    ('\\', '\\'),
    ('"', '"'),
];

pub(super) fn quote(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let _ = match (NAMED.iter().find(|(plain, _)| *plain == c), u32::from(c)) {
                (Some((_, letter)), _) => write!(text, "\\{letter}"),
                _ if c == '\'' || c.escape_debug().len() == 1 => text.write_char(c),
                (_, code @ ..0x80) => write!(text, "\\x{code:02x}"),
                (_, code @ ..0x10000) => write!(text, "\\u{code:04x}"),
                (_, code) => write!(text, "\\U{code:08x}"),
            };
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

pub(super) fn unquote(mut text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = text.split_once('\\') {
        bytes.extend(plain.bytes());
        let (letter, rest) = rest.split_at_checked(1)?;
        let digits = ["x", "u", "U"].iter().position(|it| *it == letter).map_or(0, |at| 2 << at);
        let (code, rest) = rest.split_at_checked(digits)?;
        match digits {
            0 => bytes.push(NAMED.iter().find(|(_, named)| letter.starts_with(*named))?.0 as u8),
            2 => bytes.push(u8::from_str_radix(code, 16).ok()?),
            _ => bytes
                .extend(char::from_u32(u32::from_str_radix(code, 16).ok()?)?.to_string().bytes()),
        }
        text = rest;
    }
    bytes.extend(text.bytes());
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back() {
        assert_eq!(quote(b"\x89P\"\n\xc2\x85\xe4\xb8\xad"), r#"\x89P\"\n\u0085中"#);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut bytes = Vec::from_iter((0..4).map(|_| random.u8(..)));
            bytes.extend(random.char(..).to_string().bytes());
            assert_eq!(unquote(&quote(&bytes)), Some(bytes));
        }
    }
}
