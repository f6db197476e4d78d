//! A server's settings, as TiKV-CDC and TiCDC spell them.

mod file;
mod refusal;
mod tuning;

pub use self::file::{LogFormat, ServerFile, ServerSettings, Size, split_list};
