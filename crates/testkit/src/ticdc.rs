//! The real TiCDC, from the folder that `SPANFEED_TEST_BIN` names.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::sql::required_programs;
use crate::{Exit, Process, eventually, free_addr, http};

/// One `cdc server`, in UTC. Dropping it kills the process.
pub struct Server {
    pub addr: SocketAddr,
    pub process: Process,
    _dir: TempDir,
}

/// `cdc`, `cdc_kafka_consumer` or `cdc_storage_consumer`.
pub fn program(name: &str) -> Command {
    let path = required_programs().join(name);
    assert!(path.exists(), "SPANFEED_TEST_BIN must name a folder that holds TiCDC's {name}");
    Command::new(path)
}

/// `cdc cli ARGS`, against whichever server is at `server`. A question gets no answer.
pub async fn cli(server: SocketAddr, args: &[&str]) -> Exit {
    let mut command = program("cdc");
    command.arg("cli").args(args).arg(format!("--server=http://{server}"));
    Process::spawn(&mut command).exit().await
}

impl Server {
    /// Returns once it is the owner. Servers of different `cluster_id` can share a PD.
    pub async fn start(pd: SocketAddr, cluster_id: &str) -> Self {
        let addr = free_addr();
        let dir = TempDir::new().unwrap();
        let mut command = program("cdc");
        command.args(["server", "--tz=UTC", "--log-level=warn", "--gc-ttl=600"]);
        command.arg(format!("--pd=http://{pd}")).arg(format!("--cluster-id={cluster_id}"));
        command.arg(format!("--addr={addr}")).arg("--data-dir").arg(dir.path());
        let server = Self { addr, process: Process::spawn(&mut command), _dir: dir };
        eventually("TiCDC to be the owner", || async {
            server.process.assert_running();
            server.get("changefeeds").await
        })
        .await;
        server
    }

    /// `cdc cli ARGS`, which must succeed.
    pub async fn cli(&self, args: &[&str]) -> Exit {
        let exit = cli(self.addr, args).await;
        exit.assert_code(0);
        exit
    }

    /// `config` is the text of its file.
    pub async fn create(&self, id: &str, sink_uri: &str, config: &str, extra: &[&str]) {
        let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
        std::fs::write(&file, config).unwrap();
        let path = file.path().to_str().unwrap();
        let args = ["changefeed", "create", "--no-confirm", "-c", id, "--sink-uri", sink_uri];
        self.cli(&[&args, &["--config", path][..], extra].concat()).await;
    }

    pub async fn wait_for_checkpoint(&self, id: &str, ts: u64) {
        eventually(&format!("TiCDC's {id} to reach {ts}"), || async {
            let status = self.get(&format!("changefeeds/{id}/status")).await?;
            let has_reached = status["checkpoint_ts"].as_u64().is_some_and(|at| at >= ts);
            if has_reached { Ok(()) } else { Err(status.to_string()) }
        })
        .await;
    }

    async fn get(&self, path: &str) -> Result<Value, String> {
        let answer = http().get(format!("http://{}/api/v2/{path}", self.addr)).send().await;
        let answer = answer.and_then(|it| it.error_for_status()).map_err(|it| it.to_string())?;
        answer.json().await.map_err(|error| error.to_string())
    }
}
