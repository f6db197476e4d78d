//! Fuzz targets: requests for feeds, with the URIs of every sink and store.

use std::sync::LazyLock;

use spanfeed_api::model::FeedRequest;
use spanfeed_cluster::Feed;
use spanfeed_core::Ts;
use spanfeed_engine::State;
use spanfeed_feed::connectors;
use spanfeed_fuzzkit::parts;
use tokio::runtime::{Builder, Runtime};

use crate::{admin, definition};

spanfeed_fuzzkit::targets!(request: 100);

/// Some clients need one to be made. It is never driven, so nothing is sent.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

/// A sink's URI, and the other fields of a request for a feed.
fn request(input: &[u8]) -> Option<()> {
    let _runtime = RUNTIME.enter();
    let [uri, fields] = parts(input);
    let sink_uri = str::from_utf8(uri).ok()?.into();
    let request = FeedRequest { sink_uri, ..serde_json::from_slice(fields).ok()? };
    let definition = admin::define(&connectors(), &request, Ts(1)).ok()?;
    let state = State::starting(definition::keys(&definition).ok()?, Ts(1));
    let feed = Feed::new("uid".into(), definition, state, false);
    admin::validate(&connectors(), &feed).ok()?;
    let stored = serde_json::from_slice::<Feed>(&serde_json::to_vec(&feed).unwrap());
    assert_eq!(stored.expect("nodes can read the feed").slots, feed.slots);
    Some(())
}
