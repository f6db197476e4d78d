//! A manifest or an index: one line with a version and a checksum, then JSON.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Checksum, VERSION};

pub(crate) const BYTES_MAX: u64 = 64 << 20;
const TITLE: &str = "spanfeed-redo";

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    let mut json = serde_json::to_vec(value).expect("it is plain data");
    json.push(b'\n');
    [first_line(&json).as_bytes(), &json].concat().into()
}

/// The error says what is wrong with the file.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let end = bytes.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    let (line, json) = bytes.split_at(end);
    if line == first_line(json).as_bytes() {
        return serde_json::from_slice(json).map_err(|error| format!("is damaged: {error}"));
    }
    let words = str::from_utf8(line).ok().and_then(|line| line.strip_prefix(TITLE));
    match words.and_then(|words| words.split_whitespace().next()?.parse::<u16>().ok()) {
        Some(version) if version > VERSION => {
            Err(format!("has format version {version}, which needs a newer spanfeed"))
        }
        _ => Err("is damaged: its checksum is wrong".into()),
    }
}

fn first_line(json: &[u8]) -> String {
    format!("{TITLE} {VERSION} {:08x}\n", Checksum::of([json]))
}
