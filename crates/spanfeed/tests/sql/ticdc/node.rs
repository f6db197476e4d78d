//! One spanfeed node on the live source, in a cluster of its own.

use std::net::SocketAddr;
use std::process::Command;

use spanfeed_testkit::{Exit, Process, free_addr, http, until};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");

pub struct Node {
    pub addr: SocketAddr,
    pub cluster_id: String,
    pd: SocketAddr,
    _process: Process,
    _dir: TempDir,
}

impl Node {
    /// `settings` are the text of its file.
    pub async fn start(pd: SocketAddr, settings: &str) -> Self {
        let addr = free_addr();
        // The source may outlive the test, and keep what an earlier run stored.
        let cluster_id = format!("c{:x}", fastrand::u32(..));
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join("server.toml"), settings).unwrap();
        let mut command = Command::new(BINARY);
        command.current_dir(&dir).args(["server", "--config=server.toml", "--data-dir=data"]);
        command.args(["--tz=UTC", "--gc-ttl=600", &format!("--addr={addr}")]);
        command.args([format!("--pd=http://{pd}"), format!("--cluster-id={cluster_id}")]);
        let process = Process::spawn(&mut command);
        until("the node to be the owner", || async {
            process.assert_running();
            let answer = http().get(format!("http://{addr}/api/v2/health")).send().await;
            answer.is_ok_and(|it| it.status().is_success())
        })
        .await;
        Self { addr, cluster_id, pd, _process: process, _dir: dir }
    }

    /// `spanfeed cli ARGS`.
    pub async fn cli(&self, args: &[&str]) -> Exit {
        let mut command = Command::new(BINARY);
        command.arg("cli").args(args).arg(format!("--pd=http://{}", self.pd));
        Process::spawn(command.args(["--cluster-id", &self.cluster_id])).exit().await
    }

    pub async fn catch_up(&self, feed: &str) {
        self.cli(&["changefeed", "wait", "-c", feed, "--timeout=60s"]).await.assert_code(0);
    }
}
