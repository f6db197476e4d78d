//! Respells the query of a view, as TiDB stores it, for MySQL.

use super::tokens::{self, Token};

const NAME_CHARACTERS_MAX: usize = 64;

pub fn for_mysql(select: &str) -> String {
    let mut tokens = tokens::read(select, 0);
    for at in 0..tokens.len() {
        let next = tokens.get(at + 1).map_or("", |token| &token.text);
        if tokens[at].is("CHAR_FUNC") && next == "(" {
            respell_char(&mut tokens[at..]);
        } else if tokens[at].is("_UTF8MB4") && next.starts_with('\'') {
            // With it, the string would have MySQL's default collation, and not the session's.
            tokens[at].text.clear();
        } else if tokens[at].text.starts_with('`') {
            tokens[at].text = super::name(&shortened(tokens[at].name()));
        }
    }
    tokens.iter().flat_map(|token| [&*token.gap, &token.text]).collect()
}

/// `CHAR_FUNC(65, 'ascii')` is `CHAR(65 USING 'ascii')`, and with NULL there it has no charset.
fn respell_char(call: &mut [Token]) {
    let depth = call[0].depth;
    let end = call.iter().position(|token| token.is(")") && token.depth == depth).unwrap_or(0);
    let comma = call[..end].iter().rposition(|token| token.is(",") && token.depth == depth + 1);
    let Some(comma) = comma else { return };
    call[0].text = "CHAR".into();
    if call[end - 1].is("NULL") {
        call[comma..end].iter_mut().for_each(|token| token.text.clear());
    } else {
        call[comma].text = " USING ".into();
    }
}

/// TiDB calls a column that has no alias by its whole expression.
fn shortened(name: String) -> String {
    if name.chars().count() <= NAME_CHARACTERS_MAX {
        return name;
    }
    format!("column_{:x}", crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Xz, name.as_bytes()))
}
