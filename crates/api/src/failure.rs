//! Errors, under the codes that TiKV-CDC's clients test for.

use std::fmt;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, ErrorKind};
use utoipa::ToSchema;

use crate::json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    status: StatusCode,
    /// Such as `CDC:ErrAPIInvalidParam`. Empty where TiKV-CDC has none.
    code: String,
    message: String,
}

/// The body of every error under `/api/v1`.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct ErrorReply {
    /// The code in brackets, then the cause.
    pub error_msg: String,
    /// Such as `CDC:ErrChangeFeedNotExists`. Empty for a bad key, range or filter.
    pub error_code: String,
}

impl Failure {
    pub const UNCHANGED: &str = "changefeed config is the same with the old one, do nothing";

    /// The client's mistake. `name` is the code without `CDC:`, or empty.
    pub fn refused(name: &str, message: impl fmt::Display) -> Self {
        let code = if name.is_empty() { String::new() } else { format!("CDC:{name}") };
        Self {
            status: StatusCode::BAD_REQUEST,
            code,
            message: spanfeed_core::shorten(message.to_string()),
        }
    }

    /// The same request may succeed later.
    pub fn internal(name: &str, message: impl fmt::Display) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, ..Self::refused(name, message) }
    }

    pub fn too_many(message: impl fmt::Display) -> Self {
        Self {
            status: StatusCode::TOO_MANY_REQUESTS,
            ..Self::refused("ErrTooManyRequests", message)
        }
    }

    pub(crate) fn unauthorized(name: &str, message: impl fmt::Display) -> Self {
        Self { status: StatusCode::UNAUTHORIZED, ..Self::refused(name, message) }
    }

    /// Gives a client's mistake the code `name`, unless it has one.
    #[must_use]
    pub(crate) fn or_code(self, name: &str) -> Self {
        if self.code.is_empty() && self.status.is_client_error() {
            return Self::refused(name, self.message);
        }
        self
    }

    pub fn parameter(message: impl fmt::Display) -> Self {
        Self::refused("ErrAPIInvalidParam", message)
    }

    #[must_use]
    pub fn reword(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self { message: reword(&self.message), ..self }
    }

    pub fn no_feed(id: &str) -> Self {
        Self::refused("ErrChangeFeedNotExists", format_args!("changefeed not exists, key: {id}"))
    }

    pub fn no_node(id: &str) -> Self {
        Self::refused("ErrCaptureNotExist", format_args!("capture not exists, key: {id}"))
    }

    pub fn no_tables() -> Self {
        Self::refused("", "this is a feed of keys, and has no tables")
    }

    /// An update that changes nothing.
    pub fn unchanged() -> Self {
        Self::refused("", Self::UNCHANGED).of_update()
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        *self == Self::unchanged()
    }

    pub fn no_owner() -> Self {
        Self::internal("ErrOwnerNotFound", "owner not found")
    }

    /// The one code that TiKV-CDC gives without its prefix.
    pub(crate) fn forwarding(message: impl fmt::Display) -> Self {
        Self { code: "ErrRequestForwardErr".into(), ..Self::internal("", message) }
    }

    /// What another node answered.
    pub(crate) fn from_reply(status: StatusCode, reply: ErrorReply) -> Self {
        let ErrorReply { error_msg, error_code: code } = reply;
        let message = error_msg.strip_prefix(&format!("[{code}]")).unwrap_or(&error_msg).into();
        Self { status, code, message }
    }

    pub fn is(&self, name: &str) -> bool {
        self.code.strip_prefix("CDC:") == Some(name)
    }

    /// TiKV-CDC has one code for every refusal of an update.
    #[must_use]
    pub fn of_update(self) -> Self {
        if !self.status.is_client_error() || self.is("ErrChangeFeedNotExists") {
            return self;
        }
        let message = format_args!("changefeed update error: {}", self.message);
        Self::refused("ErrChangefeedUpdateRefused", message)
    }

    pub(crate) fn into_reply(self) -> ErrorReply {
        ErrorReply { error_msg: self.to_string(), error_code: self.code }
    }

    /// As the unversioned routes answer.
    pub(crate) fn into_text(self) -> Response {
        (self.status, self.to_string()).into_response()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::refused(error.code().unwrap_or_default(), error),
            ErrorKind::Lost => Self::refused("ErrStartTsBeforeGC", error),
            ErrorKind::Unavailable => Self::internal("ErrPDEtcdAPIError", error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.code.is_empty() {
            write!(f, "[{}]", self.code)?;
        }
        f.write_str(&self.message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, json::reply(4, &self.into_reply())).into_response()
    }
}
