//! Key ranges, filters and the file that holds them. Each case writes to a keyspace of its own.

use spanfeed_testkit::{Cluster, Feed};

use crate::common::*;

const KEYSPACES: [&str; 5] = ["k0", "k1", "k2", "k3", "k4"];

/// Starts one feed for each list of arguments, makes the writes, and lists what each feed delivered.
async fn deliver(
    cases: &[&[&str]],
    write: impl AsyncFn(&Cluster, &[Feed]),
) -> (Vec<String>, Vec<Feed>) {
    let (source, target) = pair_of(Default::default(), keyspaces(&KEYSPACES)).await;
    let mut feeds = Vec::new();
    for (args, name) in cases.iter().zip(KEYSPACES) {
        let uri = target.uri_with(&format!("keyspace={name}"));
        feeds.push(started(Feed::new(BINARY, &source, &uri).args(args)).await);
    }
    write(&source, &feeds).await;
    let (end, mut listings) = (source.now().await, Vec::new());
    for (feed, name) in feeds.iter().zip(KEYSPACES) {
        feed.wait_for_checkpoint(end).await;
        listings.push(listing(&target.keyspace(name).await).await);
    }
    (listings, feeds)
}

#[tokio::test]
async fn a_range_takes_its_start_and_leaves_its_end_in_each_format() {
    let cases: [&[&str]; 5] = [
        &["--start-key", "62", "--end-key", "6400"],
        &["--format", "raw", "--start-key", "b", "--end-key", "d"],
        &["--format", "escaped", "--start-key", r"\142", "--end-key", r"d\x00"],
        &["--start-key", "64"],
        &["--end-key", "62"],
    ];
    let (listings, _) =
        deliver(&cases, async |source, _| put_each(source.client(), "a=1 b=1 c=1 d=1 d\0=1").await)
            .await;
    assert_eq!(listings, ["b=1 c=1 d=1", "b=1 c=1", "b=1 c=1 d=1", r"d=1 d\x00=1", "a=1"]);
}

#[tokio::test]
async fn key_and_value_filters_match_bytes_and_combine() {
    let cases: [&[&str]; 5] = [
        &["--key-prefix", r"user\x2f"],
        &["--key-pattern", r"\d$"],
        &["--value-pattern", "^да"],
        &["--value-pattern", r"\x80"],
        &["--prefix", "user/", "--key-pattern", r"\d$", "--value-pattern", "^no"],
    ];
    let (listings, _) = deliver(&cases, async |source, _| {
        put_each(source.client(), "user/1=no user/x=no item/2=да").await;
        source.client().put("raw", b"\x80").await;
    })
    .await;
    let yes = r"item/2=\xd0\xb4\xd0\xb0";
    assert_eq!(
        listings,
        ["user/1=no user/x=no", &format!("{yes} user/1=no"), yes, r"raw=\x80", "user/1=no"]
    );
}

#[tokio::test]
async fn trap_a_value_filter_leaves_the_older_value_only_if_told_to_drop() {
    let cases: [&[&str]; 2] =
        [&["--value-pattern", "^yes", "--on-mismatch", "drop"], &["--value-pattern", "^yes"]];
    let (listings, feeds) = deliver(&cases, async |source, feeds| {
        put_each(source.client(), "deleted=yes kept=yes turned=yes").await;
        for feed in feeds {
            feed.wait_for_metric("changes_sent_total", 3.0).await;
        }
        source.client().delete("deleted").await;
        put_each(source.client(), "turned=no never=no").await;
    })
    .await;
    assert_eq!(listings, ["kept=yes turned=yes", "kept=yes"]);
    let warns = |feed: &Feed| {
        feed.process()
            .stderr()
            .lines()
            .any(|line| line.contains("WARN") && line.contains("on-mismatch"))
    };
    assert_eq!(feeds.iter().map(warns).collect::<Vec<_>>(), [true, false]);
}

#[tokio::test]
async fn config_files_may_have_a_bom_crlf_and_the_dead_keys_of_tikv_cdc() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(dir.path().join(name), text).unwrap();
        dir.path().join(name).to_str().unwrap().to_owned()
    };
    let plain = "[filter]\nkey-prefix = 'a'\nvalue-pattern = '^1'\non-mismatch = 'delete'\n";
    let peer = "check-gc-safe-point = true\nenable-old-value = false\n[filter]\nkey-pattern = '^b'\n\
                [sink]\ndispatchers = []\n[scheduler]\ntype = 'keyspan-number'\npolling-time = -1\n";
    let windows = file("windows.toml", &format!("\u{feff}{}", plain.replace('\n', "\r\n")));
    let (plain, peer) = (file("plain.toml", plain), file("peer.toml", peer));
    let cases: [&[&str]; 4] = [
        &["--config", &plain],
        &["--config", &windows],
        &["--config", &peer],
        &["--config", &plain, "--key-prefix", "b"],
    ];
    let (listings, _) = deliver(&cases, async |source, _| {
        put_each(source.client(), "a1=1 a2=1 a2=2 b1=1 b2=2").await
    })
    .await;
    assert_eq!(listings, ["a1=1", "a1=1", "b1=1 b2=2", "b1=1"]);
}
