//! The part of a request to a store that every command has.

use std::time::Duration;

use spanfeed_proto::kvrpcpb::Context;

/// The limit that TiKV's Go client asks for.
pub const EXECUTION_DEFAULT: Duration = Duration::from_secs(20);

/// Where a request came, and what it says about itself.
#[derive(Clone)]
pub struct Call {
    pub store: u64,
    /// The store's name for the command.
    pub command: &'static str,
    pub context: Context,
    pub cf: String,
}

impl Call {
    pub fn new(store: u64, command: &'static str, context: Option<Context>, cf: String) -> Self {
        Self { store, command, context: context.unwrap_or_default(), cf }
    }

    pub fn execution_limit(&self) -> Duration {
        match self.context.max_execution_duration_ms {
            0 => EXECUTION_DEFAULT,
            ms => Duration::from_millis(ms.min(u32::MAX.into())),
        }
    }
}
