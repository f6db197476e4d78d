//! Base64 and JSON, as the formats spell them.

#[inline]
pub fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    base64_simd::STANDARD.encode_append(bytes, out);
}

pub fn write_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a vector takes any string");
}

pub fn read_base64(field: &str, text: &str) -> Result<Vec<u8>, String> {
    base64_simd::STANDARD.decode_to_vec(text).map_err(|_| format!("{field} is not base64"))
}

/// The parser's own message may quote the user's data, at any length, so only its place is kept.
pub fn read_json<'a, T: serde::Deserialize<'a>>(part: &str, bytes: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|error| {
        let what = if error.is_data() { "has a missing or mistyped field" } else { "is not JSON" };
        format!("{part} {what} (line {}, column {})", error.line(), error.column())
    })
}

/// `a`, `a or b`, `a, b or c`.
pub fn list_choices<'a>(choices: impl IntoIterator<Item = &'a str>) -> String {
    match &Vec::from_iter(choices)[..] {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        alone => alone.concat(),
    }
}
