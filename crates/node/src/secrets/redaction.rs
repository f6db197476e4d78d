//! Takes the secrets that this process has read out of text.

use std::sync::RwLock;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use spanfeed_core::MASK;

/// Longest first, since one secret may hold another.
static SPELLINGS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Also as a URI and a quoted string would spell it.
pub(super) fn remember(secret: &str) {
    let quoted = serde_json::Value::from(secret).to_string();
    let new = [
        secret.to_owned(),
        quoted[1..quoted.len() - 1].to_owned(),
        form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string(),
    ];
    let mut spellings = SPELLINGS.write().expect("no panic under this lock");
    for spelling in new {
        if !spellings.contains(&spelling) {
            spellings.push(spelling);
        }
    }
    spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
}

pub fn redact(text: &str) -> String {
    let spellings = SPELLINGS.read().expect("no panic under this lock");
    spellings.iter().fold(text.to_owned(), |text, spelling| text.replace(spelling, MASK))
}
