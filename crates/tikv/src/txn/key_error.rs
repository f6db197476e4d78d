//! A store's errors about single keys, sorted into retryable and permanent ones.

use spanfeed_core::Error;
use spanfeed_core::key::Readable;
use spanfeed_proto::kvrpcpb::KeyError;

/// A store tells what can never succeed from other failures only in words.
pub(super) fn from_key_error(error: &KeyError) -> Error {
    if let Some(conflict) = &error.conflict {
        return Error::unavailable(format!(
            "a write conflict at key \"{}\"",
            Readable(&conflict.key)
        ));
    }
    let text = match (&error.abort[..], &error.retryable[..]) {
        ("", "") => format!("{error:?}"),
        (abort, retryable) => format!("{abort}{retryable}"),
    };
    let text: String = text.chars().take(400).collect();
    let words = text.to_ascii_lowercase().replace([' ', '_'], "");
    let permanent = ["keytoolarge", "maxkeysize", "apiversion", "keymode", "keyrangemode"];
    if permanent.iter().any(|word| words.contains(word)) {
        Error::invalid(text)
    } else {
        Error::unavailable(text)
    }
}

pub(super) fn check_key_error(error: Option<&KeyError>) -> Result<(), Error> {
    match error {
        Some(error) => Err(from_key_error(error)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::ErrorKind;

    use super::*;

    #[test]
    fn only_what_no_retry_can_change_is_permanent() {
        let kind = |abort: &str| {
            from_key_error(&KeyError { abort: abort.into(), ..Default::default() }).kind()
        };
        assert_eq!(kind("KeyTooLarge { size: 9000 }"), ErrorKind::Invalid);
        assert_eq!(kind("Api version in request does not match"), ErrorKind::Invalid);
        assert_eq!(kind("TxnLockNotFound"), ErrorKind::Unavailable);
    }
}
