//! Which failures of a storage are worth another try.

use object_store::Error::{AlreadyExists, Generic, Precondition};
use spanfeed_core::causes;

use crate::cleartext::Withheld;

/// The `store` of an error in finding credentials.
pub(crate) const CREDENTIALS: &str = "credentials";
/// The library keeps the type of a failed request to itself, so its status is read from the text.
const BEFORE_STATUS: &str = "non-2xx status code: ";
const WRONG_REGION: &str = "redirect without LOCATION";

pub(crate) struct Failure {
    pub outlook: Outlook,
    /// On one line, and without secrets.
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// The service is away or busy.
    Retryable,
    /// A refusal, which can be a race or a hiccup once, and needs an operator if it repeats.
    Doubtful,
    Permanent,
}

impl Failure {
    pub fn of(error: &object_store::Error) -> Self {
        let first: &(dyn std::error::Error + 'static) = error;
        let mut sources = std::iter::successors(Some(first), |error| error.source());
        if let Some(withheld) = sources.find_map(|source| source.downcast_ref::<Withheld>()) {
            return Self { outlook: Outlook::Permanent, reason: withheld.to_string() };
        }
        if let Generic { store: CREDENTIALS, source } = error {
            let reason = format!("cannot get credentials: {}", one_line(&**source));
            return Self { outlook: Outlook::Doubtful, reason };
        }
        let reason = one_line(error);
        let outlook = match error {
            Generic { .. } if is_refusal(&reason) => Outlook::Doubtful,
            Generic { .. } => Outlook::Retryable,
            AlreadyExists { .. } | Precondition { .. } => Outlook::Doubtful,
            _ => Outlook::Permanent,
        };
        Self { outlook, reason }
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
