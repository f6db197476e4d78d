//! Names and values as text.

use spanfeed_schema::text::write_quoted;
use spanfeed_schema::{Column, Image, Value, Zone};

/// As a JSON string.
pub fn quoted(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    write_quoted(&mut out, text.as_bytes());
    out
}

pub fn push_json(out: &mut Vec<u8>, value: &serde_json::Value) {
    serde_json::to_writer(out, value).expect("a vector takes any value");
}

/// Adds a value that a message has shown as text to an image.
pub fn push_shown(image: &mut Image, column: &Column, text: Option<&[u8]>, zone: &Zone) {
    match text {
        Some(text) => image.push(zone.read(column, Value::from_text(column, text))),
        None => image.push(Value::Null),
    }
}

/// Appends a value's text as a JSON string.
#[inline]
pub fn write_as_string(out: &mut Vec<u8>, value: Value<'_>) {
    if let Some(text) = value.as_bytes() {
        return write_quoted(out, text);
    }
    // Numbers and times hold nothing to escape.
    out.push(b'"');
    value.write_text(out);
    out.push(b'"');
}

/// For Avro's names, and Debezium's.
pub fn sanitised(name: &str) -> String {
    let lead = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    lead.to_owned() + &name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
