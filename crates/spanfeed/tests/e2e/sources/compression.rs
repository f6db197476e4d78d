//! Stores with `server.grpc-compression-type`, as a source and as a target.

use spanfeed_testkit::sim::Compression;
use spanfeed_testkit::txn::put;
use spanfeed_testkit::{Contents, Options, Put};

use crate::common::*;
use crate::transactions::{txn_feed, verify};

/// A real store compresses only a message that is large enough, and that shrinks.
fn value() -> String {
    "compressible ".repeat(1000)
}

#[tokio::test]
async fn raw_keys_are_checked_copied_followed_and_verified_through_gzip_and_deflate() {
    let gzip = Options { compression: Compression::Gzip, ..Options::default() };
    let deflate = Options { compression: Compression::Deflate, ..Options::default() };
    let (source, target) = pair_of(gzip, deflate).await;
    let sink = ["--sink-uri", &target.uri()];
    source.client().put_all([Put::new("copied", value())]).await;
    run(&mut command("check", &source, &sink)).await.assert_code(0);

    let feed = started(feed(&source, &target).args(&["--copy"])).await;
    wait_for_value(target.client(), "copied", &value()).await;
    source.client().put_all([Put::new("live", value()), Put::new("small", "1")]).await;
    feed.catch_up(&source).await;
    Contents::read(source.client()).await.assert_same(&Contents::read(target.client()).await);
    run(&mut command("verify", &source, &sink)).await.assert_code(0);
}

#[tokio::test]
async fn transactions_are_copied_followed_and_verified_through_deflate_and_gzip() {
    let deflate = Options { compression: Compression::Deflate, txn: true, ..Options::default() };
    let gzip = Options { compression: Compression::Gzip, ..deflate.clone() };
    let (source, target) = pair_of(deflate, gzip).await;
    source.txn().commit(&[put("copied", value())]).await;

    let feed = started(txn_feed(&source, &target.uri()).args(&["--copy"])).await;
    source.txn().commit(&[put("live", value()), put("small", "1")]).await;
    feed.catch_up(&source).await;
    let replica = target.txn().scan().await;
    assert_eq!(replica.len(), 3);
    assert_eq!(replica, source.txn().scan().await);
    verify(&source, &target.uri(), &[]).await.assert_code(0);
}
