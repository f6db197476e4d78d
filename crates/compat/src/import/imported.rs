//! What both peers' feeds become, and how their records are read.

use serde::de::DeserializeOwned;
use spanfeed_api::Failure;
use spanfeed_cluster::Feed;
use spanfeed_node::admin::Result;

pub struct Imported {
    pub feed: Feed,
    /// What had to be respelled to keep its meaning, and what will differ.
    pub notes: Vec<String>,
}

/// The error never quotes the record, which may hold a password.
pub fn read_record<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).map_err(|error| {
        Failure::refused("", format_args!("{key} is damaged at column {}", error.column()))
    })
}
