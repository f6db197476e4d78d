//! The commands that change a cluster's feeds. The API and the command line both come here, and
//! both work straight on etcd, so what a command has answered is durable.

mod board;
mod commands;
mod continuity;
mod create;
mod explain;
mod handle;
mod history;
mod overview;
mod overwrite;
mod plan;
mod probe;
pub(crate) mod request;
mod resume;
mod update;
mod wait;

pub use self::create::zone_of;
pub use self::handle::{Admin, Result};
pub(crate) use self::history::History;
pub use self::overview::{delivery_name, stored_error};
pub use self::plan::{NOT_STOPPED, Plan};
pub use self::request::{define, validate};
