//! Answers as TiCDC gives them: on one line, and `{}` for nothing.

use axum::response::Response;

use crate::{Failure, json};

pub type Reply = Result<Response, Failure>;

pub fn reply(value: &impl serde::Serialize) -> Reply {
    Ok(json::reply(0, value))
}

pub fn done() -> Reply {
    reply(&serde_json::Map::new())
}
