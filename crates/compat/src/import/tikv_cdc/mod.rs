//! TiKV-CDC's feeds.

mod metadata;
mod settings;

pub use self::metadata::{Metadata, PREFIX};
