//! Which failures of a storage are worth another try.

use object_store::Error::{AlreadyExists, Generic, Precondition};
use spanfeed_core::causes;

use crate::cleartext::CleartextSecretError;

/// The `store` of an error in finding credentials.
pub(crate) const CREDENTIALS: &str = "credentials";
/// The library keeps the type of a failed request to itself, so its status is read from the text.
const BEFORE_STATUS: &str = "non-2xx status code: ";
const WRONG_REGION: &str = "redirect without LOCATION";

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Failure {
    pub kind: FailureKind,
    /// On one line, and without secrets.
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// The service is away or busy.
    Retryable,
    /// A refusal, which can be a race or a hiccup once, and needs an operator if it repeats.
    Refused,
    Permanent,
}

impl Failure {
    pub fn of(error: &object_store::Error) -> Self {
        let first: &(dyn std::error::Error + 'static) = error;
        let mut sources = std::iter::successors(Some(first), |error| error.source());
        if let Some(cleartext) =
            sources.find_map(|source| source.downcast_ref::<CleartextSecretError>())
        {
            return Self { kind: FailureKind::Permanent, reason: cleartext.to_string() };
        }
        if let Generic { store: CREDENTIALS, source } = error {
            let reason = format!("cannot get credentials: {}", one_line(&**source));
            return Self { kind: FailureKind::Refused, reason };
        }
        let reason = one_line(error);
        let kind = match error {
            Generic { .. } if is_refusal(&reason) => FailureKind::Refused,
            Generic { .. } => FailureKind::Retryable,
            AlreadyExists { .. } | Precondition { .. } => FailureKind::Refused,
            _ => FailureKind::Permanent,
        };
        Self { kind, reason }
    }
}

fn is_refusal(text: &str) -> bool {
    let status = text.split_once(BEFORE_STATUS).and_then(|(_, rest)| rest.get(..3)?.parse().ok());
    match status {
        // S3 answers so when a request's body is slow to come.
        Some(400) if text.contains("RequestTimeout") => false,
        Some(408 | 429 | 499) => false,
        Some(400..=498 | 501) => true,
        _ => text.contains(WRONG_REGION),
    }
}

fn one_line(error: &dyn std::error::Error) -> String {
    let text = causes(error).replace(['\r', '\n'], " ");
    // A request's URL can hold an Azure signature.
    let words = text.split(' ').map(|word| word.split("sig=").next().unwrap_or_default());
    let mut text = words.collect::<Vec<_>>().join(" ");
    // After its message, S3 can repeat the session token or the whole request.
    if let Some(end) = text.find("</Message>") {
        text.truncate(end);
    }
    text
}

/// Turns the error for a missing object into `None`.
pub(crate) fn found<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
