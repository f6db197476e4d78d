//! How a sink whose DDL can take hours keeps a feed's other tables going.
//!
//! It puts the rows of the DDL's table aside, writes the others, and confirms no barrier until it has
//! written all. It must itself leave out the rows that come again after a restart.

use std::path::PathBuf;

use spanfeed_core::{Budget, Ts};
use tokio::sync::watch;

/// What a feed lends its sink for that.
#[derive(Clone, Debug)]
pub struct Holding {
    /// Where rows may wait. The disk's budget is shared with the sorters.
    pub directory: PathBuf,
    pub disk: Budget,
    /// The sink's span has all of the feed's keys. No other may hold a table.
    pub is_whole_feed: bool,
    pub holds: watch::Sender<Holds>,
}

/// What the sink says in return.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holds {
    pub tables: Vec<HeldTable>,
    /// While any table is held, the others' changes are in the target up to here.
    pub others_ts: Ts,
    /// It would hold a table, if the feed's spans were made one.
    pub wants_whole_feed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HeldTable {
    pub db: String,
    pub table: String,
    pub statement: String,
}
