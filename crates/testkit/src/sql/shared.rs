//! Each server starts when a test first asks for it, and ends with the process. A variable may name one
//! that runs already.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::OnceCell;

use super::Endpoint;
use super::tidb::Tidb;
use crate::folders::remove_at_exit;
use crate::mysql::Mysql;
use crate::real::Servers;
use crate::{Api, Options, Pd, TxnClient};

/// A TiDB on real PD and TiKV.
#[derive(Clone, Copy, Debug)]
pub struct LiveSource {
    pub tidb: Endpoint,
    pub pd: SocketAddr,
}

pub fn has_live_tidb() -> bool {
    named("SPANFEED_TEST_TIDB").is_some() || programs().is_some()
}

/// # Panics
/// Unless [`has_live_tidb`].
pub async fn live_source() -> LiveSource {
    static SHARED: OnceCell<LiveSource> = OnceCell::const_new();
    if let Some(addr) = named("SPANFEED_TEST_TIDB") {
        let pd = named("SPANFEED_TEST_PD").expect("SPANFEED_TEST_TIDB needs SPANFEED_TEST_PD");
        return LiveSource { tidb: Endpoint { addr }, pd };
    }
    *SHARED.get_or_init(new_live_source).await
}

/// One that no other test has. It too lasts as long as the process.
pub async fn new_live_source() -> LiveSource {
    let programs = required_programs();
    let resolved_interval = Some(Duration::from_millis(200));
    let options = Options { api: Api::V1, txn: true, resolved_interval, ..Options::default() };
    let servers = Servers::start(&programs, options).await;
    let pd = servers.members[0].addr;
    TxnClient::new(Pd::new(vec![pd.to_string()], None), Api::V1, 0).get("ready?").await;
    let tidb = keep_tidb(Tidb::start(&programs, Some(pd)).await);
    remove_at_exit(servers.dir.path());
    for server in servers.members.iter().chain(&servers.stores) {
        remove_at_exit(server.process.output_dir());
    }
    std::mem::forget(servers);
    LiveSource { tidb, pd }
}

/// A second TiDB, with a store of its own.
///
/// # Panics
/// If there is no `tidb-server`.
pub async fn tidb_target() -> Endpoint {
    static SHARED: OnceCell<Endpoint> = OnceCell::const_new();
    if let Some(addr) = named("SPANFEED_TEST_TIDB_TARGET") {
        return Endpoint { addr };
    }
    let start = || async { keep_tidb(Tidb::start(&required_programs(), None).await) };
    *SHARED.get_or_init(start).await
}

pub async fn mysql_target() -> Endpoint {
    static SHARED: OnceCell<Endpoint> = OnceCell::const_new();
    if let Some(addr) = named("SPANFEED_TEST_MYSQL") {
        return Endpoint { addr };
    }
    let start = || async {
        let server = Mysql::start().await;
        server.sql("CREATE USER root; GRANT ALL ON *.* TO root");
        let endpoint = Endpoint { addr: server.addr };
        server.dirs().into_iter().for_each(remove_at_exit);
        std::mem::forget(server);
        endpoint
    };
    *SHARED.get_or_init(start).await
}

fn named(variable: &str) -> Option<SocketAddr> {
    let text = std::env::var(variable).ok()?;
    match text.parse::<SocketAddr>() {
        Ok(addr) if addr.ip().is_loopback() => Some(addr),
        _ => panic!("tests drop databases, so {variable} must be like 127.0.0.1:4000, not {text}"),
    }
}

fn programs() -> Option<PathBuf> {
    let folder = std::path::absolute(std::env::var_os("SPANFEED_TEST_BIN")?).unwrap();
    folder.join("tidb-server").exists().then_some(folder)
}

pub(crate) fn required_programs() -> PathBuf {
    programs().expect("SPANFEED_TEST_BIN must name a folder that holds tidb-server")
}

fn keep_tidb(tidb: Tidb) -> Endpoint {
    let endpoint = tidb.endpoint;
    remove_at_exit(tidb.dir.path());
    remove_at_exit(tidb.process.output_dir());
    std::mem::forget(tidb);
    endpoint
}
