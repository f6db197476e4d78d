//! What the checks of all sinks, and of the source, are made of.

pub mod certificates;
pub mod clock;
mod feed_info;
mod report;
pub mod tikv;

pub use feed_info::FeedInfo;
pub use report::{Finding, Report, Verdict};

/// The names of the lines that several sinks report.
pub const CONNECTION: &str = "sink connection";
pub const TLS: &str = "sink TLS";
/// The next step after a connection that failed.
pub const CONNECT_ADVICE: &str =
    "check the URI's address and login, the firewall, and whether the server needs TLS";
