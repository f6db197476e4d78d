//! Ids. A feed outside TiCDC's default namespace has the id `NAMESPACE.NAME` everywhere but in
//! `/api/v2`, which keeps the two apart.

pub const DEFAULT_NAMESPACE: &str = "default";

/// Letters and digits, with single hyphens between them.
pub fn is_valid_id(id: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_alphanumeric());
    id.len() <= 128 && id.split('-').all(is_word)
}

pub fn is_valid_feed_id(id: &str) -> bool {
    let (namespace, name) = split_id(id);
    is_valid_id(namespace) && is_valid_id(name) && qualified_id(namespace, name) == id
}

/// An empty `namespace` is the default one.
pub fn qualified_id(namespace: &str, name: &str) -> String {
    match namespace {
        "" | DEFAULT_NAMESPACE => name.to_owned(),
        _ => format!("{namespace}.{name}"),
    }
}

/// The namespace and the name.
pub fn split_id(id: &str) -> (&str, &str) {
    id.split_once('.').unwrap_or((DEFAULT_NAMESPACE, id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feed_has_one_spelling_of_its_id() {
        for id in ["a", "team-1.a-b"] {
            assert!(is_valid_feed_id(id), "{id}");
        }
        for id in ["default.a", ".a", "a.", "a.b.c", "a/b", ".."] {
            assert!(!is_valid_feed_id(id), "{id}");
        }
    }
}
