//! A real `tidb-server`, sized for a small machine.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::Endpoint;
use crate::{Process, eventually, free_addr};

/// Without a region for each table, hundreds of short tests leave one small store little to do. TiDB
/// runs one reorganising DDL at a time for every four processors, and tests hold several still at once.
const CONFIG: &str = r#"split-table = false
enable-telemetry = false
[log]
level = "error"
[instance]
tidb_enable_slow_log = false
[performance]
max-procs = 20
stats-lease = "0"
force-init-stats = false
[experimental]
allow-expression-index = true
"#;

/// Dropping it stops the server.
pub(super) struct Tidb {
    pub endpoint: Endpoint,
    pub process: Process,
    pub dir: TempDir,
}

impl Tidb {
    /// On the cluster of `pd`, or else on a store of its own.
    pub async fn start(programs: &Path, pd: Option<SocketAddr>) -> Self {
        let endpoint = Endpoint { addr: free_addr() };
        let dir = TempDir::new().unwrap();
        let storage = format!("tmp-storage-path = {:?}\n", dir.path().join("spill"));
        std::fs::write(dir.path().join("tidb.toml"), storage + CONFIG).unwrap();

        let mut command = Command::new(programs.join("tidb-server"));
        command.current_dir(dir.path()).args(["--config=tidb.toml", "--socket="]);
        command.args(["--host=127.0.0.1", "--advertise-address=127.0.0.1"]);
        command.arg(format!("-P={}", endpoint.addr.port()));
        command.arg("--status-host=127.0.0.1").arg(format!("--status={}", free_addr().port()));
        command.arg("--temp-dir").arg(dir.path().join("temp"));
        match pd {
            Some(pd) => command.arg("--store=tikv").arg(format!("--path={pd}")),
            None => command.arg("--store=unistore").arg("--path").arg(dir.path().join("data")),
        };
        let process = Process::spawn(&mut command);
        let mut session = eventually("TiDB to serve", || async {
            process.assert_running();
            endpoint.connect().await
        })
        .await;
        // Statistics only cost time here, and the distributed framework adds seconds to each index.
        session.query("SET GLOBAL tidb_enable_auto_analyze = OFF").await;
        session.query("SET GLOBAL tidb_enable_dist_task = OFF").await;
        session.query("SET GLOBAL tidb_enable_check_constraint = ON").await;
        // Every schema stays in memory, and is not read from the store again.
        session.query("SET GLOBAL tidb_schema_cache_size = 0").await;
        Self { endpoint, process, dir }
    }
}
