//! JSON laid out as Go writes it, since scripts search it as text.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};

/// `indent` is the number of spaces to a level; 0 gives one line.
pub fn text(indent: usize, value: &impl Serialize) -> String {
    let spaces = vec![b' '; indent];
    let mut bytes = Vec::new();
    let written = match indent {
        0 => serde_json::to_writer(&mut bytes, value),
        _ => value.serialize(&mut Serializer::with_formatter(
            &mut bytes,
            PrettyFormatter::with_indent(&spaces),
        )),
    };
    written.expect("every map has strings or numbers as its keys");
    let mut text = String::with_capacity(bytes.len());
    // These can only occur inside strings.
    for c in String::from_utf8_lossy(&bytes).chars() {
        match c {
            '&' | '<' | '>' | '\u{2028}' | '\u{2029}' => {
                text.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => text.push(c),
        }
    }
    text
}

pub(crate) fn reply(indent: usize, value: &impl Serialize) -> Response {
    let content_type = [(header::CONTENT_TYPE, "application/json; charset=utf-8")];
    (content_type, text(indent, value)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_and_escapes_are_those_of_go() {
        let value = serde_json::json!({ "a": [], "b": "x&<>\u{2028}é" });
        assert_eq!(text(0, &value), r#"{"a":[],"b":"x\u0026\u003c\u003e\u2028é"}"#);
        assert_eq!(text(1, &[1]), "[\n 1\n]");
    }
}
