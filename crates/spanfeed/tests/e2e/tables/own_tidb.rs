//! A `mysql://` target that is the source's own TiDB.

use std::io;
use std::net::SocketAddr;

use spanfeed_testkit::Nodes;
use spanfeed_testkit::mysql::{Mariadb, greet_without_tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::*;
use crate::check::{assert_found, check};

const SOURCE_SERVER: &str = "5b0c2f0e-6f0b-4d53-9a53-0d1c7f6e8a11";
const OTHER_SERVER: &str = "c41d7a92-3e58-4b6f-8c07-92ab54e1f3d0";
const REFUSAL: &str = "is the source's own TiDB";
/// MariaDB takes no new table in `information_schema`. The names are equally long.
const SERVERS: &[u8] = b"information_schema.tidb_servers_info";
const STAND_IN: &[u8] = b"information_mirror.tidb_servers_info";

/// A MariaDB that shows TiDB's list of servers. Its user has no privilege on `mysql`.
struct FakeTidb {
    server: Mariadb,
    uri: String,
    _proxy: JoinSet<()>,
}

impl FakeTidb {
    async fn start() -> Self {
        let server = Mariadb::start().await;
        server.sql(
            "CREATE DATABASE information_mirror; \
             CREATE TABLE information_mirror.tidb_servers_info (ddl_id TEXT); \
             CREATE TABLE mysql.tidb (variable_name TEXT, variable_value TEXT); \
             CREATE USER poor IDENTIFIED BY 'secret'; GRANT ALL ON d.* TO poor; \
             GRANT ALL ON tidb_cdc.* TO poor; GRANT SELECT ON information_mirror.* TO poor",
        );
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri = format!("mysql://poor:secret@{}/", listener.local_addr().unwrap());
        let behind = server.addr;
        let mut proxy = JoinSet::new();
        proxy.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, behind));
            }
        });
        Self { server, uri, _proxy: proxy }
    }

    fn list_servers(&self, ids: &[&str]) {
        self.server.sql("DELETE FROM information_mirror.tidb_servers_info");
        for id in ids {
            self.server
                .sql(&format!("INSERT INTO information_mirror.tidb_servers_info VALUES ('{id}')"));
        }
    }

    fn show_cluster_id(&self, id: u64) {
        self.server.sql(&format!(
            "DELETE FROM mysql.tidb; INSERT INTO mysql.tidb VALUES ('cluster_id', '{id}'); \
             GRANT SELECT ON mysql.tidb TO poor"
        ));
    }
}

async fn carry(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    greet_without_tls(&mut server, &mut client).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let requests = async {
        loop {
            let header = from_client.read_u32_le().await?;
            let mut body = vec![0; header as usize & 0xff_ffff];
            from_client.read_exact(&mut body).await?;
            if let Some(at) = body.windows(SERVERS.len()).position(|name| name == SERVERS) {
                body[at..at + SERVERS.len()].copy_from_slice(STAND_IN);
            }
            to_server.write_all(&[&header.to_le_bytes()[..], &body].concat()).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}

/// A source with the TiDB server [`SOURCE_SERVER`].
async fn source_and_target(options: Options) -> (Nodes, FakeTidb) {
    let (nodes, target) = tokio::join!(Nodes::new(BINARY, options), FakeTidb::start());
    nodes.etcd.put(&format!("/tidb/server/info/{SOURCE_SERVER}"), "{}").await;
    (nodes, target)
}

async fn check_target(source: &Cluster, uri: &str) -> Exit {
    check(source, &["--mode=table", "--sink-uri", uri]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn run_and_check_refuse_it_at_the_first_start_and_at_a_later_one() {
    let (nodes, target) = source_and_target(api_v1()).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let table = db.create("t", "id int").await;
    let mut feed = Feed::new(BINARY, &nodes.source, &target.uri).args(&["--mode=table", "--copy"]);

    target.list_servers(&[OTHER_SERVER, SOURCE_SERVER]);
    let exit = check_target(&nodes.source, &target.uri).await;
    assert_found(&exit, 1, &[("FAIL", "sink identity", REFUSAL)]);
    feed.run(&[]).await.assert_refused(&[REFUSAL, SOURCE_SERVER]);
    assert_eq!(target.server.sql("SHOW DATABASES LIKE 'd'"), "");
    assert!(nodes.source.gc_holds().await.is_empty());

    target.list_servers(&[OTHER_SERVER]);
    assert_found(
        &check_target(&nodes.source, &target.uri).await,
        0,
        &[("ok", "sink identity", "")],
    );
    db.put(&table, 1, &[]).await;
    feed.start().await;
    feed.catch_up(&nodes.source).await;
    feed.stop().await;

    // The address now leads to the source, as after a change to a load balancer.
    target.list_servers(&[SOURCE_SERVER]);
    db.put(&table, 2, &[]).await;
    feed.run(&[]).await.assert_refused(&[REFUSAL]);
    assert_eq!(target.server.sql("SELECT id FROM d.t"), "1\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_refuses_it_at_create_and_after_resume() {
    let (mut nodes, target) = source_and_target(api_v1()).await;
    nodes.start(1).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let table = db.create("t", "id int").await;

    target.list_servers(&[SOURCE_SERVER]);
    let create = ["changefeed", "create", "-c", "f", "--mode=table", "--sink-uri", &target.uri];
    let exit = nodes.try_cli(&create).await;
    assert!(exit.assert_code(1).stderr.contains(REFUSAL), "{exit:?}");

    target.list_servers(&[OTHER_SERVER]);
    db.put(&table, 1, &[]).await;
    nodes.create("f", &target.uri, &["--mode=table", "--copy"]).await;
    nodes.catch_up("f").await;
    nodes.changefeed("pause", "f", &[]).await;
    nodes.wait_for_spans("f", "stop", <[_]>::is_empty).await;

    target.list_servers(&[SOURCE_SERVER]);
    db.put(&table, 2, &[]).await;
    nodes.changefeed("resume", "f", &[]).await;
    let detail = nodes.wait_for_state("f", "error").await;
    assert!(detail["error"]["message"].as_str().unwrap().contains(REFUSAL), "{detail}");
    assert_eq!(target.server.sql("SELECT id FROM d.t"), "1\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cluster_id_decides_only_where_the_servers_cannot() {
    let (nodes, target) = source_and_target(api_v1()).await;
    Tidb::on(nodes.source.txn()).await;
    let cluster_id = nodes.source.pd().cluster_id().await;
    let expect = async |uri: &str, verdict: &str, words: &str| {
        let exit = check_target(&nodes.source, uri).await;
        assert_found(&exit, i32::from(verdict == "FAIL"), &[(verdict, "sink identity", words)]);
    };
    expect(&target.uri, "FAIL", "lists no running server").await;
    target.show_cluster_id(cluster_id ^ 1);
    expect(&target.uri, "ok", "").await;
    target.show_cluster_id(cluster_id);
    expect(&target.uri, "FAIL", "the source's cluster id").await;

    // A TiDB, and then a MySQL, into which a dump of the source has been loaded.
    target.list_servers(&[OTHER_SERVER]);
    expect(&target.uri, "ok", "").await;
    expect(&target.server.uri(), "ok", "").await;

    target.server.sql("REVOKE SELECT ON information_mirror.* FROM poor");
    expect(&target.uri, "FAIL", "the source's cluster id").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tidb_on_another_keyspace_of_the_same_pd_is_another_tidb() {
    let options = Options { txn: true, keyspaces: vec!["a"], ..Options::default() };
    let (nodes, target) = source_and_target(options).await;
    let id = nodes.source.pd().keyspace_id("a").await;
    Tidb::on(&TxnClient::new(nodes.source.pd().clone(), Api::V2, id)).await;
    nodes.etcd.put(&format!("/keyspaces/tidb/{id}/tidb/server/info/{OTHER_SERVER}"), "{}").await;
    let args = ["--mode=table", "--keyspace=a", "--sink-uri", &target.uri];

    target.show_cluster_id(nodes.source.pd().cluster_id().await);
    target.list_servers(&[SOURCE_SERVER]);
    assert_found(&check(&nodes.source, &args).await, 0, &[("ok", "sink identity", "")]);
    target.list_servers(&[OTHER_SERVER]);
    assert_found(&check(&nodes.source, &args).await, 1, &[("FAIL", "sink identity", REFUSAL)]);
}
