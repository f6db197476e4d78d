//! Fuzz targets: the server's file, and the metadata of TiKV-CDC and TiCDC.

use std::sync::LazyLock;

use spanfeed_cluster::Feed;
use spanfeed_fuzzkit::{file_of, parts};
use tokio::runtime::{Builder, Runtime};

use crate::import::ticdc;
use crate::import::tikv_cdc::{Metadata, PREFIX};
use crate::server::ServerFile;

spanfeed_fuzzkit::targets!(server_file: 200, import: 50);

/// Some clients need one to be made. It is never driven, so nothing is sent.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

fn server_file(input: &[u8]) -> Option<()> {
    let file = ServerFile::read(file_of(input).path()).ok()?;
    file.validate("http://127.0.0.1:2379").ok().map(drop)
}

/// A peer's records of a feed and of its checkpoint.
fn import(input: &[u8]) -> Option<()> {
    let _runtime = RUNTIME.enter();
    let connectors = spanfeed_feed::connectors();
    let pairs = |prefix: &str, keys: [&str; 2]| {
        let values = parts::<2>(input).map(bytes::Bytes::copy_from_slice);
        keys.map(|key| [prefix, key].concat()).into_iter().zip(values).collect()
    };
    let of_keys = Metadata::new(pairs(PREFIX, ["changefeed/info/a", "job/a"]));
    let keys = ["default/changefeed/info/a", "default/changefeed/status/a"];
    let of_tables = ticdc::Metadata::new("c", pairs(&ticdc::Metadata::prefix("c"), keys));
    let origin = ticdc::Origin { source_id: 1, zone: "UTC" };
    let mut outcome = None;
    for imported in [of_keys.feed(&connectors, "a"), of_tables.feed(&connectors, "a", &origin)] {
        let Ok(imported) = imported else { continue };
        let stored = serde_json::from_slice::<Feed>(&serde_json::to_vec(&imported.feed).unwrap());
        assert_eq!(stored.expect("nodes can read the feed").slots, imported.feed.slots);
        outcome = Some(());
    }
    outcome
}
