//! The settings of a test's cluster.

use std::time::Duration;

use spanfeed_sim as sim;

use crate::{Api, Certs};

/// What both kinds of cluster can be asked for. The default is one PD and one API V2 store.
#[derive(Clone, Debug)]
pub struct Options {
    pub pd_members: usize,
    pub stores: usize,
    pub api: Api,
    /// The keys that name regions, in splits and the like, are transactional ones.
    pub txn: bool,
    /// Besides `DEFAULT`.
    pub keyspaces: Vec<&'static str>,
    pub tls: Option<Certs>,
    /// The etcd that a simulated PD forwards to. A real PD has its own.
    pub etcd: Option<String>,
    /// The time between resolved timestamps, in place of the stores' default.
    pub resolved_interval: Option<Duration>,
    /// How the stores compress their answers.
    pub compression: sim::Compression,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pd_members: 1,
            stores: 1,
            api: Api::V2,
            txn: false,
            keyspaces: Vec::new(),
            tls: None,
            etcd: None,
            resolved_interval: None,
            compression: sim::Compression::None,
        }
    }
}
