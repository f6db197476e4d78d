//! Each mistake gets one clear message and a non-zero exit, and leaves nothing behind.

use std::fs;
use std::process::Command;

use spanfeed_testkit::{Api, Certs, Cluster, Feed, Options, free_addr, silent_addr};

use crate::common::*;

/// Checks that `run` refuses each list of arguments with those words.
async fn refuses(source: &Cluster, cases: &[(&[&str], &[&str])]) {
    for (args, words) in cases {
        let mut feed = Feed::new(BINARY, source, "blackhole://");
        feed.run(args).await.assert_refused(words);
        assert!(!feed.checkpoint_file().exists(), "{args:?} left a checkpoint");
    }
    assert!(source.gc_holds().await.is_empty());
}

#[tokio::test]
async fn a_pd_that_is_unreachable_or_silent() {
    let (_listener, silent) = silent_addr();
    let source = cluster().await;
    let check = async |addr: String| {
        let mut as_source =
            Feed::with_source(BINARY, vec!["--pd".into(), addr.clone()], "blackhole://");
        let mut as_target = Feed::new(BINARY, &source, &format!("tikv://{addr}"));
        let mut watch = Command::new(BINARY);
        let exits = tokio::join!(
            as_source.run(&[]),
            as_target.run(&[]),
            run(watch.args(["watch", "--pd", &addr]))
        );
        exits.0.assert_refused(&["source", "cannot reach PD", &addr]);
        exits.1.assert_refused(&["target", "cannot reach PD", &addr]);
        exits.2.assert_refused(&["cannot reach PD", &addr]);
    };
    tokio::join!(check(free_addr().to_string()), check(silent.to_string()));

    // One member that answers is enough.
    let members = format!("{},http://{}", free_addr(), source.addrs());
    started(Feed::with_source(BINARY, vec!["--pd".into(), members], "blackhole://")).await;
}

#[tokio::test]
async fn a_source_that_is_not_api_v2() {
    let [v1, v1_ttl] = [Api::V1, Api::V1Ttl].map(|api| Options { api, ..Options::default() });
    let (v1, v1_ttl) = pair_of(v1, v1_ttl).await;
    for source in [v1, v1_ttl] {
        refuses(&source, &[(&[], &["API V2", "api-version"]), (&["--keyspace", "a"], &["API V2"])])
            .await;
        run(&mut command("watch", &source, &[])).await.assert_refused(&["API V2"]);
    }
}

#[tokio::test]
async fn an_unknown_keyspace() {
    let source = cluster().await;
    refuses(&source, &[(&["--keyspace", "nowhere"], &["source", "nowhere", "does not exist"])])
        .await;
    let mut feed = Feed::new(BINARY, &source, &source.uri_with("keyspace=nowhere"));
    feed.run(&[]).await.assert_refused(&["target", "nowhere", "does not exist"]);
}

#[tokio::test]
async fn a_start_ts_that_is_collected_or_not_a_time() {
    let source = cluster().await;
    let collected =
        source.pd().collect_garbage(source.now().await - spanfeed_testkit::ts_of_ms(60_000)).await;
    let (collected, before) = (&collected.to_string(), &(collected - 1).to_string());
    let cases: [(&[&str], &[&str]); 5] = [
        (&["--start-ts", before], &[before, collected, "--copy"]),
        (&["--start-ts", "-10m"], &[collected]),
        (&["--start-ts", "yesterday"], &["--start-ts", "yesterday", "-10m"]),
        (&["--start-ts", collected, "--target-ts", before], &["target-ts", "must be larger"]),
        (&["--start-ts", collected, "--copy"], &["--start-ts", "--copy"]),
    ];
    refuses(&source, &cases).await;
    Feed::new(BINARY, &source, "blackhole://").start_with(&["--start-ts", collected]).await;
}

#[tokio::test]
async fn a_bad_key_range_pattern_or_limit() {
    let (taken, taken_addr) = silent_addr();
    let cases: [(&[&str], &[&str]); 17] = [
        (&["--start-key", "user"], &["start-key", "hex", "--format raw"]),
        (&["--end-key", "0x61"], &["end-key", "hex"]),
        (&["--format", "escaped", "--start-key", r"a\q"], &["start-key", r"\q"]),
        (&["--format", "raw", "--start-key", &"k".repeat(9000)], &["start-key", "8192"]),
        (&["--format", "base64"], &["--format", "base64"]),
        (&["--start-key", "62", "--end-key", "61"], &["start-key", "end-key"]),
        (&["--start-key", "61", "--end-key", "61"], &["start-key", "end-key"]),
        (&["--end-key", "61", "--prefix", "b"], &["prefix", "range"]),
        (&["--key-prefix", r"\x1"], &["invalid key-prefix"]),
        (&["--key-pattern", "(a"], &["invalid key-pattern"]),
        (&["--value-pattern", "[z-a]"], &["invalid value-pattern"]),
        (&["--mode", "columns"], &["--mode", "columns"]),
        (&["--memory", "1MiB"], &["--memory", "at least"]),
        (&["--disk", "plenty"], &["--disk", "plenty"]),
        (&["--rate-limit", "0"], &["--rate-limit"]),
        (&["--gc-ttl", "0"], &["--gc-ttl"]),
        (&["--copy", "--existing", "replace"], &["--existing", "tikv://"]),
    ];
    let source = cluster().await;
    refuses(&source, &cases).await;

    let (dir, addr) = (tempfile::tempdir().unwrap(), taken_addr.to_string());
    let mut occupied =
        command("run", &source, &["--sink-uri", "blackhole://", "--addr", &addr, "--data-dir"]);
    run(occupied.arg(dir.path())).await.assert_refused(&["--addr", &addr]);
    drop(taken);
    let file = dir.path().join("lock");
    let mut not_a_directory =
        command("run", &source, &["--sink-uri", "blackhole://", "--data-dir"]);
    run(not_a_directory.arg(&file))
        .await
        .assert_refused(&["data directory", file.to_str().unwrap()]);
}

#[tokio::test]
async fn a_bad_uri_which_is_never_shown_with_its_password() {
    let source = cluster().await;
    let addr = source.addrs();
    for (uri, words) in [
        (addr.clone(), &["scheme"][..]),
        (format!("redis://user:hunter2@{addr}"), &["redis", "not supported"]),
        ("tikv://".into(), &["host:port"]),
        ("tikv://127.0.0.1".into(), &["port"]),
        ("tikv://127.0.0.1:99999".into(), &["port"]),
        (format!("tikv://{addr}/?concurrency=many&password=hunter2"), &["concurrency"]),
        (format!("tikv://{addr}/?concurrency=0"), &["concurrency"]),
        (format!("tikv://{addr}/?for-cas=maybe"), &["for-cas"]),
        (format!("tikv://{addr}/?write-timeout=soon"), &["write-timeout"]),
    ] {
        let exit = Feed::new(BINARY, &source, &uri).run(&[]).await;
        assert!(!exit.assert_refused(words).stderr.contains("hunter2"), "{}", exit.stderr);
    }
}

#[tokio::test]
async fn a_bad_certificate() {
    let (source, certs, others) = (cluster().await, Certs::generate(), Certs::generate());
    let Certs { ca, cert, key, .. } = &certs;
    let missing = &format!("{ca}.missing");
    let cases: [(&[&str], &[&str]); 7] = [
        (&["--ca", missing], &["cannot read", missing]),
        (&["--ca", key], &[key, "no PEM certificate"]),
        (&["--ca", ca, "--cert", cert, "--key", ca], &[ca, "private key"]),
        (&["--ca", ca, "--cert", cert, "--key", &others.key], &[cert, &others.key]),
        (&["--ca", ca, "--cert", cert], &["together"]),
        (&["--cert", cert, "--key", key], &["CA"]),
        (&certs.flags(), &["cannot reach PD", "TLS"]),
    ];
    refuses(&source, &cases).await;
    let mut feed = Feed::new(BINARY, &source, &source.uri_with(&format!("ca-path={missing}")));
    feed.run(&[]).await.assert_refused(&["target", missing]);
}

#[tokio::test]
async fn a_bad_config_file() {
    let (source, dir) = (cluster().await, tempfile::tempdir().unwrap());
    let path = dir.path().join("feed.toml");
    let path = path.to_str().unwrap();
    refuses(&source, &[(&["--config", path], &[path])]).await;
    let cases: [(&[u8], &[&str]); 5] = [
        (b"[filter]\r\nkey-prefx = 'a'\r\n", &[path, "unknown", "filter.key-prefx"]),
        (b"[filter]\non-mismatch = 'keep'\n", &[path, "line 2", "keep"]),
        (b"[filter\n", &[path, "line 1"]),
        (b"\x80\x81", &[path, "UTF-8"]),
        (b"[filter]\nkey-pattern = '('\n", &["invalid key-pattern"]),
    ];
    for (text, words) in cases {
        fs::write(path, text).unwrap();
        refuses(&source, &[(&["--config", path], words)]).await;
    }
}
