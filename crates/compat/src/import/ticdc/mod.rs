//! TiCDC's changefeeds.

mod metadata;
mod notes;
mod settings;

pub use self::metadata::{Metadata, Origin};
pub use self::notes::look_at_source;
