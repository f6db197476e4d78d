//! TLS to a SQL target, and its parameters.

use std::net::Ipv4Addr;

use serde_json::Value;
use spanfeed_testkit::mysql::{Mariadb, Mysql};
use spanfeed_testkit::sim::tidb;
use spanfeed_testkit::txn::put;
use spanfeed_testkit::{Api, Authority, Certs, Cluster, Exit, Feed, Options};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::common::*;

const CREATE_DATABASE: u8 = 1;
const DENIED: &str = "Access denied";
const UNTRUSTED: &str = "certificate is not trusted";

async fn source() -> Cluster {
    let source = Cluster::start(Options { api: Api::V1, txn: true, ..Options::default() }).await;
    let writes =
        tidb::ddl(CREATE_DATABASE, &tidb::database("d"), &Value::Null, "CREATE DATABASE d");
    let mut puts: Vec<_> =
        writes.into_iter().filter_map(|(key, value)| Some(put(&key, value?))).collect();
    puts.sort();
    source.txn().commit(&puts).await;
    source
}

/// A feed that has nothing to deliver, on a machine that trusts only `roots`.
async fn connect(source: &Cluster, uri: &str, roots: &str) -> Exit {
    let [start, end] = [source.now().await, source.now().await].map(|ts| ts.to_string());
    let args = ["--mode=table", "--start-ts", &start, "--target-ts", &end];
    let feed = Feed::new(BINARY, source, uri).args(&args);
    run(feed.command().env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR")).await
}

/// MySQL has made its own certificate, which names no host.
#[tokio::test(flavor = "multi_thread")]
async fn tls_is_used_where_it_is_offered_and_each_spelling_of_a_mode_is_honoured() {
    let (source, server) = tokio::join!(source(), Mysql::start());
    server.sql("ALTER USER feed REQUIRE SSL");
    let own_ca = format!("ssl-ca={}ca.pem", server.sql("SELECT @@datadir").trim());
    let strangers = Certs::generate();
    let tuning = "batch-dml-enable=false&max-multi-update-row=9&has-vector-type=true";
    for (query, refusal) in [
        ("", None),
        (tuning, None),
        ("tls=skip-verify", None),
        ("ssl-mode=REQUIRED", None),
        (&format!("ssl-mode=VERIFY_CA&{own_ca}"), None),
        (&format!("ssl-mode=verify-ca&ssl-ca={}", strangers.ca), Some(UNTRUSTED)),
        (&format!("ssl-mode=required&ssl-ca={}", strangers.ca), Some(UNTRUSTED)),
        (&own_ca, Some(UNTRUSTED)),
        ("tls=true", Some(UNTRUSTED)),
        ("sslmode=verify-full", Some(UNTRUSTED)),
        ("tls=false", Some(DENIED)),
        ("ssl_mode=disabled", Some(DENIED)),
        ("tls=yes", Some("tls must be true, false")),
        ("tls=true&ssl-mode=disabled", Some("disagree")),
        (&format!("tls=false&{own_ca}"), Some("TLS cannot be off")),
    ] {
        println!("{query}");
        let exit = connect(&source, &format!("{}?{query}", server.uri()), &strangers.ca).await;
        match refusal {
            Some(words) => exit.assert_refused(&[words]),
            None => exit.assert_code(0),
        };
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_is_checked_against_the_systems_roots() {
    let certs = Authority::new("mysql").issue("server");
    let (source, server) = tokio::join!(source(), Mariadb::start_with(Some(&certs)));
    server.sql("ALTER USER feed REQUIRE SSL");
    let uri = server.uri().replace("mysql:", "mysql+ssl:");
    connect(&source, &uri, &certs.ca).await.assert_code(0);
    connect(&source, &uri, &Certs::generate().ca).await.assert_refused(&[UNTRUSTED]);
}

/// A server without TLS that asks for the password as it is, as one with PAM does. Returns all that
/// the client has sent.
async fn ask_for_password(mut client: TcpStream) -> std::io::Result<Vec<u8>> {
    let packet = |number: u8, body: &[u8]| [&[body.len() as u8, 0, 0, number], body].concat();
    let greeting = [
        &b"\x0a8.4.0\0\x01\0\0\0nonce---\0"[..],
        // Protocol 4.1 and plugins, but no TLS.
        b"\x01\x82\x2d\x02\0\x08\0\x15",
        &[0; 10],
        b"nonce-------\0mysql_native_password\0",
    ];
    let refusal = b"\xff\x15\x04#28000Access denied";
    let mut sent = Vec::new();
    for packet in [
        packet(0, &greeting.concat()),
        packet(2, b"\xfemysql_clear_password\0"),
        packet(4, refusal),
    ] {
        client.write_all(&packet).await?;
        if client.read_buf(&mut sent).await? == 0 {
            break;
        }
    }
    Ok(sent)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_without_tls_gets_no_password_in_clear_unless_the_uri_allows_it() {
    let (source, roots) = (source().await, Certs::generate());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    // It is no loopback address by its looks, and the kernel takes it to this test's own listener.
    let far = format!("{}:{}", Ipv4Addr::UNSPECIFIED, listener.local_addr().unwrap().port());
    for (query, words, is_sent) in [
        ("", "asks for the password in clear", false),
        ("tls=skip-verify", "offers no TLS", false),
        ("allow-cleartext-secrets=true", DENIED, true),
    ] {
        let uri = format!("mysql://me:hunter-2@{far}/?{query}");
        let mut sent = Vec::new();
        let serve = async {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                sent.extend(ask_for_password(client).await.unwrap_or_default());
            }
        };
        let exit = tokio::select! {
            biased;
            never = serve => never,
            exit = connect(&source, &uri, &roots.ca) => exit,
        };
        exit.assert_refused(&[words]);
        assert_eq!(String::from_utf8_lossy(&sent).contains("hunter-2"), is_sent, "{query}");
    }
}
