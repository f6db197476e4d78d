//! TiKV-CDC's error for a setting of the server.

use std::fmt::Display;

use spanfeed_core::Error;

pub fn refuse(why: impl Display) -> Error {
    Error::invalid(format!("[CDC:ErrInvalidServerOption]{why}"))
}
