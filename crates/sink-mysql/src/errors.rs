//! The server's errors, and which of them are retryable.

use mysql_async::DriverError;
use spanfeed_core::{Backoff, Error, ErrorKind, Result, causes};

const BACKOFF: Backoff = Backoff::from_millis(20, 10_000);
pub(crate) const ACCESS_DENIED: u16 = 1045;
/// Too many connections, a shutdown, lock waits, deadlocks, a read-only, killed or timed-out
/// session, and TiDB's conflicts and outages.
const RETRYABLE: [u16; 26] = [
    1040, 1053, 1159, 1161, 1203, 1205, 1213, 1226, 1290, 1317, 1836, 1927, 4031, 8002, 8022, 8027,
    8028, 9001, 9002, 9003, 9004, 9005, 9007, 9008, 9010, 9011,
];
/// TiDB's code for all that has none of its own. Some of that is retryable, so it gets a few more tries.
const UNSPECIFIED: &str = "error 1105:";
const UNSPECIFIED_TRIES_MAX: u32 = 10;
const DUPLICATE: &str = "error 1062:";
/// The server lacks a setting, or keeps it from this user or from sessions.
pub(crate) const NO_SUCH_VARIABLE: [u16; 4] = [1193, 1227, 1229, 1238];
pub(crate) const TABLE_EXISTS: [u16; 1] = [1050];
/// A user who may not read one of spanfeed's own tables has never written it.
pub(crate) const UNREADABLE: [u16; 4] = [1044, 1049, 1142, 1146];
pub(crate) const NO_SUCH_TABLE: [u16; 2] = [1049, 1146];

/// Words the client's error for the operator, and sorts it by what happens next.
pub(crate) fn describe(address: &str, error: &mysql_async::Error) -> Error {
    let text = |why: &str| format!("MySQL at {address}: {why:.400}");
    match error {
        mysql_async::Error::Server(refusal) => {
            let text = text(&format!("error {}: {}", refusal.code, refusal.message));
            if RETRYABLE.contains(&refusal.code) {
                Error::unavailable(text)
            } else {
                Error::invalid(text)
            }
        }
        mysql_async::Error::Driver(DriverError::ConnectionClosed) => {
            Error::unavailable(text("the connection was closed"))
        }
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            Error::invalid(text("it offers no TLS, and the URI insists on it"))
        }
        mysql_async::Error::Driver(DriverError::CleartextPluginDisabled) => Error::invalid(text(
            "it asks for the password in clear; use ssl-mode=verify-identity, or add \
                     allow-cleartext-secrets=true",
        )),
        error => match causes(error) {
            why if why.contains("invalid peer certificate") => Error::invalid(text(&format!(
                "its certificate is not trusted; check ssl-ca and ssl-mode: {why}"
            ))),
            why if why.contains("larger than max_allowed_packet") => Error::invalid(text(
                "a statement is too large; raise the server's max_allowed_packet",
            )),
            why if matches!(error, mysql_async::Error::Io(_)) => Error::unavailable(text(&why)),
            why => Error::invalid(text(&why)),
        },
    }
}

/// Waits before the next try, or gives the error back if no try would do better.
pub(crate) async fn back_off(error: Error, failures: &mut u32) -> Result<()> {
    let is_worth_a_retry =
        *failures < UNSPECIFIED_TRIES_MAX && error.to_string().contains(UNSPECIFIED);
    if error.kind() != ErrorKind::Unavailable && !is_worth_a_retry {
        return Err(error);
    }
    tracing::warn!(%error, "trying again");
    tokio::time::sleep(BACKOFF.delay(*failures, u64::from(std::process::id()))).await;
    *failures = failures.saturating_add(1);
    Ok(())
}

/// Whether a write met another row with the same value of a unique key.
pub(crate) fn is_duplicate(error: &Error) -> bool {
    error.to_string().contains(DUPLICATE)
}

/// `None` for an error with one of `codes`.
pub(crate) fn unless<T>(
    codes: &[u16],
    outcome: mysql_async::Result<T>,
) -> mysql_async::Result<Option<T>> {
    match outcome {
        Err(error) if code(&error).is_some_and(|code| codes.contains(&code)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(crate) fn code(error: &mysql_async::Error) -> Option<u16> {
    if let mysql_async::Error::Server(refusal) = error { Some(refusal.code) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(code: u16) -> mysql_async::Error {
        mysql_async::ServerError { code, message: "no".into(), state: "HY000".into() }.into()
    }

    #[test]
    fn a_deadlock_is_retryable_and_a_duplicate_is_not() {
        assert_eq!(
            describe("db:1", &refusal(1213)),
            Error::unavailable("MySQL at db:1: error 1213: no")
        );
        assert_eq!(describe("db:1", &refusal(1062)).kind(), ErrorKind::Invalid);
    }

    #[tokio::test(start_paused = true)]
    async fn tidbs_unspecified_error_is_retried_but_not_for_ever() {
        let mut failures = 0;
        while back_off(describe("db:1", &refusal(1105)), &mut failures).await.is_ok() {}
        assert_eq!(failures, UNSPECIFIED_TRIES_MAX);
    }
}
