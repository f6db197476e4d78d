//! `spanfeed check`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use spanfeed_testkit::kafka::{Broker, PASSWORD, USER};
use spanfeed_testkit::sim::{Config, Version};
use spanfeed_testkit::storage::{FakeGcs, Minio};
use spanfeed_testkit::{Api, Certs, Cluster, Exit, Options, free_addr, silent_addr, ts_of_ms};
use tempfile::TempDir;

use crate::common::*;

pub async fn check(source: &Cluster, args: &[&str]) -> Exit {
    run(&mut command("check", source, args)).await
}

/// Asserts the exit code, and for each of `lines` one that has its verdict, its name and its words.
#[track_caller]
pub fn assert_found(exit: &Exit, code: i32, lines: &[(&str, &str, &str)]) {
    exit.assert_code(code);
    for (verdict, name, words) in lines {
        let start = format!("{verdict:4}  {name:18}  ");
        let is_there = exit.stdout.lines().any(|it| it.starts_with(&start) && it.contains(words));
        assert!(is_there, "no {start:?} with {words:?} in\n{}", exit.stdout);
    }
    for line in exit.stdout.lines().filter(|line| !line.starts_with("ok  ")) {
        assert!(line.contains(". Next: "), "no next step: {line}");
    }
    assert_eq!(exit.stdout.lines().any(|line| line.starts_with("FAIL")), code == 1, "{exit:?}");
}

#[tokio::test]
async fn a_sound_pair_passes_every_check_and_is_left_untouched() {
    let (source, target) = pair_of(three_stores(), Options::default()).await;
    source.client().put("a", "1").await;
    let exit = check(&source, &["--sink-uri", &target.uri(), "--copy"]).await;
    let names =
        exit.assert_code(0).stdout.lines().map(|it| it.strip_prefix("ok    ").unwrap_or(it));
    assert_eq!(
        Vec::from_iter(names.map(|line| line[..18].trim_end())).join(", "),
        "source TLS, source connection, source clock, source stores, source version, source API, \
         source GC, sink TLS, sink connection, sink clock, sink stores, sink version, sink API, \
         sink size limit, sink contents",
        "{exit:?}"
    );
    assert_found(&exit, 0, &[("ok", "source stores", "3 of 3"), ("ok", "source API", "API V2")]);
    assert_eq!(exit.stderr, "15 passed, 0 warned, 0 failed\n");
    assert!(source.gc_holds().await.is_empty() && target.gc_holds().await.is_empty());
    assert_eq!([listing(source.client()).await, listing(target.client()).await], ["a=1", ""]);

    target.client().put("old", "1").await;
    let exit = check(&source, &["--sink-uri", &target.uri(), "--copy"]).await;
    assert_found(&exit, 1, &[("FAIL", "sink contents", "\"old\"")]);
    let exit = check(&source, &["--sink-uri", &target.uri(), "--copy", "--existing=replace"]).await;
    assert_found(&exit, 0, &[]);
    assert_eq!(listing(target.client()).await, "old=1");
    let exit = check(&source, &["--sink-uri", &source.uri()]).await;
    assert_found(&exit, 1, &[("FAIL", "sink API", "overlaps the source")]);
}

#[tokio::test]
async fn what_may_bring_trouble_is_a_warning() {
    let odd = Config {
        api_version: Api::V1,
        version: Version::V6_5,
        clock_skew_ms: 900_000,
        raft_entry_bytes: 1 << 20,
        ..Config::default()
    };
    let (source, target) =
        tokio::join!(Cluster::simulated(Config::default()), Cluster::simulated(odd));
    let two_days_ago = source.now().await - ts_of_ms(2 * 86_400_000);
    let mut feed = feed(&source, &target).args(&["--start-ts", &two_days_ago.to_string()]);
    source.sim().pause_scans(true);
    feed.start().await;
    feed.kill();
    source.pd().collect_garbage(source.now().await).await;

    let exit = check(&source, &["--sink-uri", &target.uri()]).await;
    let lines = [
        ("warn", "source GC", "holds garbage collection"),
        ("ok", "sink version", "TiKV 6.5"),
        ("warn", "sink clock", "s ahead of this machine's"),
        ("warn", "sink API", "API V1, raw mode, without TTLs"),
        ("warn", "sink size limit", "1.0 MiB, but the source takes writes of 8.0 MiB"),
    ];
    assert_found(&exit, 0, &lines);
}

#[tokio::test]
async fn one_failure_hides_no_other() {
    let (source, v1) = tokio::join!(
        Cluster::simulated(Config::default()),
        Cluster::start(Options { api: Api::V1, ..Options::default() })
    );
    let collected = source.pd().collect_garbage(source.now().await - ts_of_ms(60_000)).await;
    let (stores, leader) = (source.sim().store_ids(), source.leader_of("").await);
    let dead = stores.into_iter().find(|&store| store != leader).unwrap();
    source.kill_store(dead).await;
    let nowhere = format!("tikv://{}", free_addr());
    let [early, late] = [
        ["--start-ts=-10m", "--target-ts=-20m", "--sink-uri", &nowhere],
        ["--keyspace", "DEFAULT", "--sink-uri", "redis://a:hunter2@127.0.0.1:1"],
    ];
    let exits = tokio::join!(check(&source, &early), check(&v1, &late));
    let lines = [
        ("FAIL", "source stores", &*format!("store {dead} at")),
        ("FAIL", "source range", "must be larger"),
        ("FAIL", "source GC", &collected.to_string()),
        ("FAIL", "sink connection", "cannot reach PD"),
    ];
    assert_found(&exits.0, 1, &lines);
    let lines = [("FAIL", "source API", "api-version = 2"), ("FAIL", "sink connection", "redis")];
    assert_found(&exits.1, 1, &lines);
    assert!(!exits.1.stdout.contains("hunter2"));

    for mistake in [["--sink-uri", "target:2379"], ["--key-pattern", "("], ["--mode", "rows"]] {
        assert_eq!(check(&source, &mistake).await.assert_code(2).assert_refused(&[]).stdout, "");
    }
}

/// Writes a certificate that is valid until some `days` from now.
fn certificate(dir: &Path, days: i64) -> String {
    let day = jiff::Zoned::now().date() + jiff::Span::new().days(days);
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8);
    let (path, key) = (dir.join(format!("{days}.pem")), rcgen::KeyPair::generate().unwrap());
    fs::write(&path, params.self_signed(&key).unwrap().pem()).unwrap();
    path.to_str().unwrap().into()
}

#[tokio::test]
async fn certificates_are_tried_and_their_end_is_foretold() {
    let (certs, dir) = (Certs::generate(), TempDir::new().unwrap());
    let source = Cluster::start(Options { tls: Some(certs.clone()), ..Options::default() }).await;
    let exit = check(&source, &[]).await;
    assert_found(&exit, 0, &[("ok", "source TLS", "valid until 4096-01-01")]);

    let [expired, ending] = [-5, 10].map(|days| certificate(dir.path(), days));
    let sink = format!("tikv://{}/?ca-path={ending}", source.addrs());
    let mut command = Command::new(BINARY);
    command.args(["check", "--pd", &source.addrs(), "--ca", &expired, "--sink-uri", &sink]);
    let lines = [
        ("FAIL", "source TLS", "expired on"),
        ("FAIL", "source connection", "certificate"),
        ("warn", "sink TLS", "expires on"),
        ("FAIL", "sink connection", "certificate"),
    ];
    assert_found(&run(&mut command).await, 1, &lines);
}

#[tokio::test]
async fn kafka_is_asked_whether_it_would_make_the_topics_and_makes_none() {
    let (source, broker, dir) = (cluster().await, Broker::shared().await, TempDir::new().unwrap());
    let [new, large] = ["check-new", "check-large"].map(|stem| broker.topic(stem));
    broker.create_topic(&large, 2, &[("max.message.bytes", "16777216")]).await;
    let with = async |uri: String| check(&source, &["--sink-uri", &uri]).await;
    let login = |password: &str| {
        let (port, ca) = (broker.sasl_tls, &broker.certs.ca);
        format!(
            "kafka://{port}/{large}?protocol=json&ca={ca}&sasl-mechanism=plain&sasl-user={USER}&sasl-password={password}"
        )
    };
    let claims = format!(
        "protocol=json&large-message-handle-option=claim-check&claim-check-storage-uri=file://{}/claims",
        dir.path().display()
    );
    let exits = tokio::join!(
        with(broker.uri(&new, "protocol=json&delivery-guarantee=exactly-once")),
        with(broker.uri(&new, &claims)),
        with(broker.uri(&new, "protocol=json&replication-factor=3")),
        with(login(PASSWORD)),
        with(login("hunter2")),
    );
    let lines =
        [("ok", "sink topic", "may be created"), ("warn", "sink size limit", "claim check")];
    assert_found(&exits.0, 0, &lines);
    assert_found(&exits.1, 0, &[("ok", "sink size limit", ""), ("ok", "claim storage", "")]);
    assert_found(&exits.2, 1, &[("FAIL", "sink connection", "replication-factor=3")]);
    let lines = [
        ("ok", "sink TLS", "valid until"),
        ("ok", "sink connection", "PLAIN"),
        ("ok", "sink topic", "exists: 2 partitions"),
        ("ok", "sink size limit", "16.0 MiB"),
    ];
    assert_found(&exits.3, 0, &lines);
    assert_found(&exits.4, 1, &[("FAIL", "sink connection", "cannot connect securely")]);
    assert!(!format!("{exits:?}").contains("hunter2") && !exits.3.stdout.contains(PASSWORD));
    for topic in [new.clone(), format!("{new}-spanfeed-position")] {
        assert_eq!(broker.partitions(&topic).await, None, "{topic}");
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[tokio::test]
async fn a_storage_is_written_to_and_left_as_it_was() {
    let (source, minio, careless) = tokio::join!(cluster(), Minio::start(), FakeGcs::start());
    let dir = TempDir::new().unwrap();
    let with = async |uri: String| check(&source, &["--sink-uri", &format!("redo://{uri}")]).await;
    for uri in [minio.uri("log"), format!("file://{}/not/yet", dir.path().display())] {
        assert_found(&with(uri).await, 0, &[("ok", "redo storage", "takes writes")]);
    }
    assert!(minio.objects("log").is_empty());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);

    let wrong_key = minio.uri("log").replace("secret-access-key=", "secret-access-key=wrong");
    assert_found(&with(wrong_key).await, 1, &[("FAIL", "redo storage", "403")]);
    careless.ignore_conditions();
    let exit = with(careless.gcs_uri("log")).await;
    assert_found(&exit, 1, &[("FAIL", "redo storage", "conditional writes")]);
    assert!(careless.names().is_empty());
}

#[tokio::test]
async fn nothing_is_written_to_a_bucket_that_allows_no_delete() {
    let ((listener, addr), methods) = (silent_addr(), Arc::new(Mutex::new(Vec::new())));
    let seen = methods.clone();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut lines =
                BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.by_ref().take_while(|line| !line.is_empty()));
            let method = head[0].split(' ').next().unwrap();
            seen.lock().unwrap().push(method.to_owned());
            let status = if method == "GET" { "200 OK" } else { "403 Forbidden" };
            let answer = "Connection: close\r\nContent-Length: 19\r\n\r\n<ListBucketResult/>";
            write!(socket, "HTTP/1.1 {status}\r\n{answer}").unwrap();
            // Closing on an unread body would reset the connection.
            lines.for_each(drop);
        }
    });
    let uri =
        format!("redo://s3://bucket/log?endpoint=http://{addr}&access-key=a&secret-access-key=b");
    let exit = check(&cluster().await, &["--sink-uri", &uri]).await;
    assert_found(&exit, 0, &[("warn", "redo storage", "no write was tried")]);
    assert!(!methods.lock().unwrap().contains(&"PUT".to_owned()));
}
