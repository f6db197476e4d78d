//! Flags that several commands share.

mod feed;
pub mod request;
mod skip_ddl;

pub use self::feed::{ChangeArgs, Existing, KeyArgs, LimitArgs, ModeArg, PdArgs};
pub use self::skip_ddl::SkipDdlArgs;
