//! What a sink's options say of it, before anything is reached.

use spanfeed_core::identity::Target;
use spanfeed_core::{Mode, Result, Uri};

use crate::writer::Delivery;

#[derive(Clone, Debug)]
pub struct Properties {
    pub kind: TargetKind,
    /// Its name and address, which are part of the feed's stored identity. It has no id yet.
    /// An error if the options do not tell them on this machine: a guess could be stored.
    pub target: Result<Target>,
    /// The addresses that go into the name of a default data directory, so that two targets do not
    /// share one. They must never be spelt differently, or a feed would not find its checkpoint.
    pub directory_hosts: Vec<String>,
    /// If this is false, validation says why.
    pub supports_mode: bool,
    /// The default for raw keys without a redo log.
    pub raw_delivery: Delivery,
    /// It keeps whole transactions, so a cluster must not cut its feed into spans.
    pub needs_single_span: bool,
    /// An update that changes a unique key stays one event, and not a delete and an insert.
    pub keeps_updates: bool,
    /// All spans on a node may use one destination.
    pub shares_destination: bool,
    /// The parameters of its URI, each a whole number, that a cluster feed's `opts` may give.
    pub opts: &'static [&'static str],
    /// The name under which the HTTP API reports that it refuses a feed, as the peers spell it.
    pub error_code: &'static str,
}

/// What becomes of the changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetKind {
    /// They overwrite keys or rows, so a copy needs an empty target. Its destination has a
    /// [`Store`](crate::Store).
    Database,
    /// They are appended for consumers, who rely on the protocol, the time zone and the dispatchers.
    Messages {
        /// One name for each protocol, however it was spelt. This is a stored format.
        protocol: String,
    },
    /// The feed's redo log is all there is, and no sink is opened.
    RedoLog,
    /// They are dropped.
    Nothing,
}

impl Properties {
    /// For a feed that asks for none.
    pub fn default_delivery(&self, mode: Mode, has_redo_log: bool) -> Delivery {
        if mode.is_raw() && !has_redo_log { self.raw_delivery } else { Delivery::Ordered }
    }
}

/// A URI's hosts as a target's address, whatever their order and case.
pub fn sorted_hosts(uri: &Uri) -> String {
    let mut hosts = Vec::from_iter(uri.hosts().iter().map(|host| host.to_ascii_lowercase()));
    hosts.sort();
    hosts.join(",")
}
