//! Rows and DDL of tables, which may each have a topic of their own.

mod bootstraps;
mod dispatcher;
mod encoder;
mod settings;
mod topics;

pub use self::dispatcher::RowDispatcher;
pub use self::encoder::RowEncoder;
pub use self::settings::RowSettings;
pub use self::topics::Topics;
