//! Fuzz targets: the server's file, and TiKV-CDC's metadata.

use std::sync::LazyLock;

use spanfeed_cluster::Feed;
use spanfeed_fuzzkit::{file_of, parts};
use tokio::runtime::{Builder, Runtime};

use crate::import::metadata::{Metadata, PREFIX};
use crate::server::ServerFile;

spanfeed_fuzzkit::targets!(server_file: 200, import: 50);

/// Some clients need one to be made. It is never driven, so nothing is sent.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

fn server_file(input: &[u8]) -> Option<()> {
    let file = ServerFile::read(file_of(input).path()).ok()?;
    file.validate("http://127.0.0.1:2379").ok().map(drop)
}

/// TiKV-CDC's records of a feed and of its checkpoint.
fn import(input: &[u8]) -> Option<()> {
    let _runtime = RUNTIME.enter();
    let keys = ["changefeed/info/a", "job/a"].map(|key| [PREFIX, key].concat());
    let values = parts::<2>(input).map(bytes::Bytes::copy_from_slice);
    let imported = Metadata::new(keys.into_iter().zip(values).collect())
        .feed(&spanfeed_feed::connectors(), "a")
        .ok()?;
    let stored = serde_json::from_slice::<Feed>(&serde_json::to_vec(&imported.feed).unwrap());
    assert_eq!(stored.expect("nodes can read the feed").slots, imported.feed.slots);
    Some(())
}
