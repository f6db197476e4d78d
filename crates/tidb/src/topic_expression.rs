//! What a dispatcher's `topic` may be.

use spanfeed_core::{Error, Result};

pub fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// Takes a short name, or a full one with a tenant and a namespace.
pub fn checked_topic(expression: &str) -> Result<String> {
    let refuse = |why: &str| {
        Err(Error::invalid(format!("sink.dispatchers: the topic {expression:?} {why}")))
    };
    if expression.starts_with("non-persistent://") {
        return refuse("is refused, since none of it would be stored: use persistent://");
    }
    let Some(path) = expression.strip_prefix("persistent://") else {
        check_short_topic(expression)?;
        return Ok(expression.into());
    };
    let path = path.replace("{schema}", "s").replace("{table}", "t");
    let is_name = |part: &str| !part.is_empty() && part.chars().all(is_plain);
    if path.split('/').count() != 3 || !path.split('/').all(is_name) {
        return refuse(
            "must be persistent://TENANT/NAMESPACE/TOPIC, each part of letters, digits, dots, \
             underscores, hyphens, {schema} and {table}",
        );
    }
    Ok(expression.into())
}

pub fn check_short_topic(expression: &str) -> Result<()> {
    let (before, rest) = expression.split_once("{schema}").unwrap_or(("", expression));
    if before.chars().chain(rest.replacen("{table}", "", 1).chars()).all(is_plain) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "sink.dispatchers: the topic {expression:?} may hold letters, digits, dots, underscores and \
         hyphens, with one {{schema}} and then one {{table}}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_name_has_three_parts_and_is_no_short_one() {
        for full in ["persistent://a/b/c", "persistent://a/{schema}/{table}-{schema}"] {
            assert!(checked_topic(full).is_ok() && check_short_topic(full).is_err(), "{full}");
        }
        for bad in ["a/b/c", "persistent://a/b", "persistent://a//c", "persistent://a/b/{row}"] {
            assert!(checked_topic(bad).is_err(), "{bad}");
        }
        let error = checked_topic("non-persistent://a/b/c").unwrap_err();
        assert!(error.to_string().contains("use persistent://"), "{error}");
    }
}
