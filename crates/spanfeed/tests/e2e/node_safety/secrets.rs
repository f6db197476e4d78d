//! Secrets that a feed names, and that each node reads from its own folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use spanfeed_testkit::mysql::{Mariadb, PASSWORD};
use spanfeed_testkit::pulsar;
use spanfeed_testkit::sim::Config;
use spanfeed_testkit::sim::tidb::Shop;
use spanfeed_testkit::storage::{ACCESS_KEY, Minio, SECRET_KEY};
use spanfeed_testkit::{Api, Authority, Cluster, Nodes, Options, silent_addr};
use tempfile::TempDir;

use crate::common::{BINARY, wait_for_value};
use crate::kafka::quick;

/// Writes `files` as Kubernetes does: each is a link into `..data`, which is a link too.
fn mount(dir: &Path, version: &str, files: &[(&str, &str)]) {
    fs::create_dir(dir.join(version)).unwrap();
    for (name, content) in files {
        fs::write(dir.join(version).join(name), content).unwrap();
        if !dir.join(name).is_symlink() {
            symlink(Path::new("..data").join(name), dir.join(name)).unwrap();
        }
    }
    symlink(version, dir.join("..data_tmp")).unwrap();
    fs::rename(dir.join("..data_tmp"), dir.join("..data")).unwrap();
}

fn with_secrets(nodes: Nodes, dir: &Path) -> Nodes {
    nodes.args(&["--log-level=debug", "--secrets-dir", dir.to_str().unwrap()])
}

async fn assert_shown_nowhere(nodes: &Nodes, secrets: &[&str]) {
    let stored = nodes.etcd.read("/").await;
    let mut texts = Vec::from_iter(stored.into_values().map(|it| it.value));
    texts.push(nodes[0].log());
    texts.push(nodes.changefeed("query", "f", &[]).await);
    for path in ["/api/v1/changefeeds/f", "/api/v2/changefeeds/f", "/debug/info", "/metrics"] {
        texts.push(nodes[0].get(path).await.body);
    }
    for text in texts {
        assert!(!secrets.iter().any(|secret| text.contains(secret)), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_feed_that_was_created_without_a_node_logs_in_with_the_secret_that_is_there_now() {
    let source = Config { api_version: Api::V1, transactional: true, ..quick() };
    let (nodes, server) = tokio::join!(Nodes::simulated(BINARY, source), Mariadb::start());
    let dir = TempDir::new().unwrap();
    let mut nodes = with_secrets(nodes, dir.path());
    Shop::open(nodes.source.sim(), 1);
    let uri = format!("mysql://feed:{{secret:db}}@{}/", server.addr);
    nodes.create("f", &uri, &["--mode=table", "--copy", "--existing=keep"]).await;

    // Only a look at the target can tell that it is empty, and that takes the secret.
    let checked = ["changefeed", "create", "-cg", "--mode=table", "--copy", "--sink-uri", &uri];
    let exit = nodes.try_cli(&checked).await;
    assert!(exit.assert_code(1).stderr.contains("no --secrets-dir"), "{exit:?}");
    let hosts = format!("mysql://{}\n", server.addr);
    mount(dir.path(), "..1", &[("db", &format!("{PASSWORD}\n")), ("db.hosts", &hosts)]);
    nodes.cli(&[&checked[..], &["--secrets-dir", dir.path().to_str().unwrap()]].concat()).await;
    nodes.changefeed("remove", "g", &[]).await;

    mount(dir.path(), "..2", &[("db", "outdated-password"), ("db.hosts", &hosts)]);
    nodes.start(1).await;
    let detail = nodes.wait_for_state("f", "error").await;
    assert!(detail["error"]["message"].as_str().unwrap().contains("Access denied"), "{detail}");
    assert_shown_nowhere(&nodes, &["outdated-password"]).await;

    mount(dir.path(), "..3", &[("db", PASSWORD), ("db.hosts", &hosts)]);
    nodes.catch_up("f").await;
    assert_ne!(server.sql("SELECT COUNT(*) FROM shop.item").trim(), "0");
    assert_shown_nowhere(&nodes, &[PASSWORD, "p%40ss"]).await;
}

#[tokio::test]
async fn pulsars_table_names_a_secret_and_its_plain_secrets_are_masked() {
    let (nodes, broker) = tokio::join!(Nodes::simulated(BINARY, quick()), pulsar::Mock::start([]));
    let dir = TempDir::new().unwrap();
    let hosts = format!("pulsar://{}\n", broker.addr);
    mount(dir.path(), "..1", &[("jwt", "a-signed-token\n"), ("jwt.hosts", &hosts)]);
    let mut nodes = with_secrets(nodes, dir.path());
    nodes.start(1).await;
    let file = crate::tables::config(
        "[sink.pulsar-config]
        authentication-token = '{secret:jwt}'
        basic-password = 'in-the-file'
        oauth2.oauth2-private-key = 'data://in-the-file'",
    );
    let uri = format!("pulsar://{}/t?protocol=json", broker.addr);
    nodes.create("f", &uri, &["--config", crate::tables::path(&file), "--no-check"]).await;
    nodes.catch_up("f").await;
    assert_eq!(broker.last_credentials(), b"a-signed-token");
    assert_shown_nowhere(&nodes, &["a-signed-token"]).await;
    let query = nodes.changefeed("query", "f", &[]).await;
    let shown = query + &nodes[0].get("/api/v2/changefeeds/f").await.body;
    assert!(shown.contains("oauth2-private-key") && !shown.contains("in-the-file"), "{shown}");
}

#[tokio::test]
async fn a_storage_uri_in_the_feeds_file_and_a_key_file_name_secrets_too() {
    let certs = Authority::new("root").issue("target");
    let target = Cluster::start(Options { tls: Some(certs.clone()), ..Options::default() });
    let (nodes, target, minio) =
        tokio::join!(Nodes::new(BINARY, Options::default()), target, Minio::start());
    let dir = TempDir::new().unwrap();
    let files = [
        ("s3", SECRET_KEY),
        ("s3.hosts", &format!("s3://bucket\n{}\n", minio.endpoint)),
        ("tls.key", &fs::read_to_string(&certs.key).unwrap()),
        ("tls.key.hosts", &format!("tikv://{}", target.addrs())),
    ];
    mount(dir.path(), "..1", &files);
    let mut nodes = with_secrets(nodes, dir.path());
    nodes.start(1).await;

    let storage = minio.uri("log").replace(SECRET_KEY, "{secret:s3}");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("[consistent]\nlevel = 'eventual'\nstorage = '{storage}'")).unwrap();
    let uri = target.uri().replace(&certs.key, "{secret:tls.key}");
    assert!(uri.contains("{secret:") && storage.contains(ACCESS_KEY));
    nodes.create("f", &uri, &["--config", file.path().to_str().unwrap()]).await;
    nodes.create("archive", &format!("redo://{storage}"), &[]).await;
    nodes.source.client().put("a", "1").await;
    wait_for_value(target.client(), "a", "1").await;
    nodes.catch_up("archive").await;
    assert_shown_nowhere(&nodes, &[SECRET_KEY, "PRIVATE KEY"]).await;
}

#[tokio::test]
async fn a_secret_comes_only_from_the_folder_and_goes_only_to_its_hosts() {
    let (listed_socket, listed) = silent_addr();
    let (other_socket, other) = silent_addr();
    let root = TempDir::new().unwrap();
    let dir = root.path().join("secrets");
    fs::create_dir(&dir).unwrap();
    let hosts = format!("kafka://{listed}\ns3://bucket\nazure://container");
    let files =
        [("a", "hunter2"), ("a.hosts", &hosts), ("unlisted", "hunter2"), ("out.hosts", &hosts)];
    mount(&dir, "..1", &files);
    fs::write(root.path().join("outside"), "hunter2").unwrap();
    symlink("../outside", dir.join("out")).unwrap();
    symlink(dir.join("a"), root.path().join("shortcut")).unwrap();
    let mut nodes = with_secrets(Nodes::new(BINARY, Options::default()).await, &dir);
    nodes.start(1).await;

    let kafka = |brokers: &str, rest: &str| format!("kafka://{brokers}/t?protocol=json&{rest}");
    let login = |name| format!("sasl-mechanism=plain&sasl-user=me&sasl-password={{secret:{name}}}");
    let at_listed = |rest: &str| kafka(&listed.to_string(), rest);
    let oauth =
        "sasl-mechanism=oauthbearer&sasl-oauth-client-id=me&sasl-oauth-client-secret={secret:a}";
    let claims = "large-message-handle-option=claim-check&claim-check-storage-uri";
    let s3 = format!(
        "s3://bucket/x?access-key=k&secret-access-key={{secret:a}}&endpoint=http://{other}"
    );
    let nested: String = form_urlencoded::byte_serialize(s3.as_bytes()).collect();
    let to_other_broker = format!("may not be sent to kafka://{other}");
    let to_other_server = format!("may not be sent to http://{other}");
    let root = root.path().display();
    for (uri, words) in [
        (kafka(&other.to_string(), &login("a")), &*to_other_broker),
        (kafka(&format!("{listed},{other}"), &login("a")), &to_other_broker),
        (at_listed(&format!("{oauth}&sasl-oauth-token-url=http://{other}/")), &to_other_server),
        (at_listed(&format!("{claims}={nested}")), &to_other_server),
        (format!("redo://{s3}"), &to_other_server),
        (at_listed(&login("unlisted")), "add this address as a line of unlisted.hosts"),
        (at_listed(&login("absent")), "cannot read absent in --secrets-dir"),
        (at_listed(&login("out")), "leads out of the folder"),
        (at_listed(&login("../outside")), "NAME must be"),
        (at_listed(&login("..data")), "NAME must be"),
        (at_listed(&login("a.hosts")), "NAME must be"),
        (at_listed("kafka-client-id={secret:a}"), "kafka-client-id cannot name a secret"),
        (format!("kafka://{listed}/{{secret:a}}?protocol=json"), "cannot name a secret"),
        (at_listed(&format!("ca={root}/secrets/a")), "ca leads into --secrets-dir"),
        (at_listed(&format!("ca={root}/shortcut")), "ca leads into --secrets-dir"),
        (format!("redo://file://{root}/secrets/log"), "leads into --secrets-dir"),
    ] {
        let exit = nodes.try_cli(&["changefeed", "create", "-cf", "--sink-uri", &uri]).await;
        let stderr = &exit.assert_code(1).stderr;
        assert!(stderr.contains(words) && !stderr.contains("hunter2"), "{uri}: {stderr}");
    }

    // The node refuses as well when it is to run a feed that nobody has checked.
    nodes.create("f", &kafka(&other.to_string(), &login("a")), &["--no-check"]).await;
    let detail = nodes.wait_for_state("f", "error").await;
    assert!(detail["error"]["message"].as_str().unwrap().contains(&to_other_broker), "{detail}");
    for socket in [listed_socket, other_socket] {
        socket.set_nonblocking(true).unwrap();
        assert!(socket.accept().is_err(), "the node has connected");
    }
}

#[tokio::test]
async fn a_secret_that_an_error_repeats_is_masked() {
    let (nodes, minio) = tokio::join!(Nodes::new(BINARY, Options::default()), Minio::start());
    let dir = TempDir::new().unwrap();
    // The errors of a storage name its folder, as a server's might name a token that it refuses.
    let hosts = format!("s3://bucket\n{}", minio.endpoint);
    mount(dir.path(), "..1", &[("s3", "hunter2"), ("s3.hosts", &hosts)]);
    let mut nodes = with_secrets(nodes, dir.path());
    nodes.start(1).await;
    let uri = format!("redo://{}", minio.uri("hunter2").replace(SECRET_KEY, "{secret:s3}"));
    let exit = nodes.try_cli(&["changefeed", "create", "-cf", "--sink-uri", &uri]).await;
    assert!(exit.assert_code(1).stderr.contains("s3://bucket/xxxxx"), "{exit:?}");

    nodes.create("f", &uri, &["--no-check"]).await;
    let error = nodes.wait_for_state("f", "error").await["error"].to_string();
    for text in [&exit.stderr, &error, &nodes[0].log()] {
        assert!(text.contains("s3://bucket/xxxxx") && !text.contains("hunter2"), "{text}");
    }
}
