//! Which kind of sink a URI names, and what follows from that alone.

use spanfeed_core::{Mode, Result, Uri};
use spanfeed_sink::Delivery;
use spanfeed_sink_mysql::Server;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Tikv,
    Kafka,
    Mysql,
    Blackhole,
    Redo,
    Unknown,
}

impl Scheme {
    pub fn of(uri: &Uri) -> Self {
        match uri.scheme() {
            "tikv" => Self::Tikv,
            "kafka" | "kafka+ssl" => Self::Kafka,
            "blackhole" => Self::Blackhole,
            "redo" => Self::Redo,
            _ if Server::is_named_by(uri) => Self::Mysql,
            _ => Self::Unknown,
        }
    }

    /// For a feed without a redo log.
    pub fn default_delivery(self, mode: Mode) -> Delivery {
        if self == Self::Kafka || !mode.is_raw() { Delivery::Ordered } else { Delivery::Eager }
    }
}

/// Rows go to MySQL and keys to TiKV, and not the other way round.
pub fn refuse_mode(uri: &Uri, mode: Mode) -> Result<()> {
    match (mode, Scheme::of(uri)) {
        (Mode::Table, Scheme::Tikv) => {
            Err(uri
                .error("tables cannot be written to TiKV's keys; write to its TiDB with mysql://"))
        }
        (Mode::Raw | Mode::Txn, Scheme::Mysql) => Err(uri.error(format_args!(
            "the sink scheme ({}) is not supported for keys; it needs --mode table",
            uri.scheme()
        ))),
        _ => Ok(()),
    }
}
