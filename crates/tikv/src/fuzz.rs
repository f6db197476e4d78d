//! Fuzz targets: the bounds of regions, which can be any bytes, and the rows of events.

use prost::Message;
use spanfeed_core::Keyspace;
use spanfeed_fuzzkit::parts;
use spanfeed_proto::cdcpb::Entries;

use crate::keys::{encode, encoded_bounds, encoded_length, prefixed, user_span};
use crate::{Row, Rows};

spanfeed_fuzzkit::targets!(bounds: 2000, rows: 20000);

/// A region's start, its end, and a user key.
fn bounds(input: &[u8]) -> Option<()> {
    let [start, end, key] = parts(input);
    let mut outcome = None;
    assert!(encoded_length(start).is_none_or(|length| length <= start.len()));
    assert_eq!(encoded_length(&[&encode(key), start].concat()), Some(encode(key).len()));
    for keyspace in [Keyspace::V1, Keyspace::V1Txn, Keyspace::raw(1), Keyspace::raw(0xff_ffff)] {
        let stored = prefixed(keyspace, key);
        let stored = if keyspace == Keyspace::V1 { stored.into() } else { encode(&stored) };
        let is_inside = start <= &stored[..] && (end.is_empty() || &stored[..] < end);
        let span = user_span(keyspace, start, end);
        assert_eq!(span.as_ref().is_some_and(|span| span.contains(key)), is_inside, "{keyspace:?}");
        if let Some(span) = span {
            let (start, end) = encoded_bounds(keyspace, &span);
            assert_eq!(user_span(keyspace, &start, &end), Some(span), "{keyspace:?}");
            outcome = Some(());
        }
    }
    outcome
}

/// Whatever we read, prost reads the same.
fn rows(input: &[u8]) -> Option<()> {
    let mut rows = Rows::new(input);
    let read = Vec::from_iter(&mut rows);
    if rows.is_damaged() {
        return None;
    }
    let theirs = Entries::decode(input).expect("prost refuses it").entries;
    assert_eq!(read, Vec::from_iter(theirs.iter().map(Row::from)));
    for row in read {
        assert_eq!(Row::from(&Row::to_owned(row)), row);
    }
    Some(())
}
