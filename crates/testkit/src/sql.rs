//! SQL servers that all tests of a process share, and sessions on them.

mod session;
mod shared;
mod tidb;

pub use self::session::{Endpoint, Refusal, Row, Session, quoted};
pub(crate) use self::shared::required_programs;
pub use self::shared::{
    LiveSource, has_live_tidb, live_source, mysql_target, new_live_source, tidb_target,
};
