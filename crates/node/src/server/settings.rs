//! All that a node is told.

use std::path::PathBuf;
use std::time::Duration;

use spanfeed_api::Admission;
use spanfeed_capture::PdConfig;
use spanfeed_cluster::Policy;

use crate::secrets::Secrets;

pub struct Settings {
    pub pd: PdConfig,
    /// Empty for the one inside PD.
    pub etcd: Vec<String>,
    pub cluster_id: String,
    pub addr: String,
    pub advertise_addr: String,
    pub data_dir: Option<PathBuf>,
    pub gc_ttl: Duration,
    pub lease: Duration,
    pub memory_bytes: usize,
    /// `None` for half the free space.
    pub disk_bytes: Option<u64>,
    pub policy: Policy,
    pub admission: Admission,
    /// If there are any, a command needs the password that one of them has in the source's TiDB.
    pub allowed_users: Vec<String>,
    pub secrets: Secrets,
    /// For feeds of tables that name none.
    pub zone: String,
}
