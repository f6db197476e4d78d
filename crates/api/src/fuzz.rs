//! Fuzz targets: the bodies of requests, and the subjects of certificates.

use crate::model::FeedRequest;
use crate::request::read;
use crate::v2::model::ChangefeedConfig;
use crate::{json, tls};

spanfeed_fuzzkit::targets!(body: 1000, subject: 1000);

fn body(input: &[u8]) -> Option<()> {
    let _ = read(input).and_then(ChangefeedConfig::into_request);
    let request: FeedRequest = read(input).ok()?;
    let again: FeedRequest = read(json::text(0, &request).as_bytes()).ok()?;
    assert_eq!((again.sink_uri, again.opts), (request.sink_uri, request.opts));
    Some(())
}

fn subject(input: &[u8]) -> Option<()> {
    let name = tls::common_name(input)?;
    assert!(String::from_utf8_lossy(input).contains(&name));
    Some(())
}
