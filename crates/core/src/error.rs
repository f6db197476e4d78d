//! One error type, sorted by what happens next.

use crate::shorten;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, worded for the operator: what went wrong and, where we know, what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    wants_restart: bool,
    code: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The same request may succeed later.
    Unavailable,
    /// An operator must change a setting or free a resource. Nothing is lost meanwhile.
    Invalid,
    /// The source no longer holds what the feed needs. Only a new copy repairs that.
    Lost,
}

impl Error {
    fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message: shorten(message), wants_restart: false, code: None }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message.into())
    }

    /// A library has given up on something that may well pass, and only a new start retries it.
    pub fn restart(message: impl Into<String>) -> Self {
        Self { wants_restart: true, ..Self::unavailable(message) }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message.into())
    }

    pub fn lost(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Lost, message.into())
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn wants_restart(&self) -> bool {
        self.wants_restart
    }

    /// Gives it the name that TiCDC's clients test for, such as `ErrFilterRuleInvalid`.
    #[must_use]
    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn code(&self) -> Option<&'static str> {
        self.code
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(self, what: impl std::fmt::Display) -> Self {
        Self { message: shorten(format!("{what}: {}", self.message)), ..self }
    }
}

/// An error and its sources on one line. Libraries often keep the useful part in the last source.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
