//! User keys to and from the forms that PD and TiKV use.

use bytes::Bytes;
use spanfeed_core::{Keyspace, Span};

const GROUP: usize = 8;

/// A user key with its keyspace prefix, as reads and writes carry it.
pub(crate) fn prefixed(keyspace: Keyspace, key: &[u8]) -> Bytes {
    [keyspace.prefix(), key].concat().into()
}

/// The prefixed bounds of `span`. The end is empty only for an unbounded span on API V1.
pub(crate) fn prefixed_bounds(keyspace: Keyspace, span: &Span) -> (Bytes, Bytes) {
    let end = match &span.end {
        Some(end) => prefixed(keyspace, end),
        None => Span::with_prefix(keyspace.prefix()).end.unwrap_or_default(),
    };
    (prefixed(keyspace, &span.start), end)
}

/// The bounds of `span` in the form that regions are cut in.
pub fn encoded_bounds(keyspace: Keyspace, span: &Span) -> (Bytes, Bytes) {
    let (start, end) = prefixed_bounds(keyspace, span);
    match keyspace {
        Keyspace::V1 => (start, end),
        _ if end.is_empty() => (encode(&start).into(), end),
        _ => (encode(&start).into(), encode(&end).into()),
    }
}

/// The user keys that lie between two region bounds, if any do.
pub(crate) fn user_span(keyspace: Keyspace, start: &[u8], end: &[u8]) -> Option<Span> {
    let prefix = keyspace.prefix();
    // `None` stands for a bound above the whole keyspace.
    let user_key = |bound: &[u8]| {
        let key = if keyspace == Keyspace::V1 { bound.to_vec() } else { first_key_from(bound) };
        match key.strip_prefix(prefix) {
            Some(user_key) => Some(Bytes::copy_from_slice(user_key)),
            None => (&key[..] < prefix).then(Bytes::new),
        }
    };
    let end = if end.is_empty() { None } else { user_key(end) };
    let span = Span { start: user_key(start)?, end };
    (!span.is_empty()).then_some(span)
}

/// The memcomparable form: groups of eight bytes, each followed by a count of its padding.
pub(crate) fn encode(key: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity((key.len() / GROUP + 1) * (GROUP + 1));
    let (groups, last) = key.as_chunks::<GROUP>();
    for group in groups {
        out.extend_from_slice(group);
        out.push(0xff);
    }
    let padding = GROUP - last.len();
    out.extend_from_slice(last);
    out.resize(out.len() + padding, 0);
    out.push(0xff - padding as u8);
    out
}

/// The length of the memcomparable key that `bytes` begin with, if they begin with one.
pub(crate) fn encoded_length(bytes: &[u8]) -> Option<usize> {
    let (groups, _) = bytes.as_chunks::<{ GROUP + 1 }>();
    let last = groups.iter().position(|group| group[GROUP] != 0xff)?;
    let kept = GROUP.checked_sub(usize::from(0xff - groups[last][GROUP]))?;
    groups[last][kept..GROUP].iter().all(|&byte| byte == 0).then_some((last + 1) * (GROUP + 1))
}

/// The smallest key whose encoding is not below `bound`.
///
/// For a well-formed bound this is decoding. But a region can be split at any bytes, and this
/// gives the right answer there too, so all range arithmetic can be done on plain keys.
fn first_key_from(mut bound: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(bound.len());
    while bound.get(GROUP) == Some(&0xff) {
        key.extend_from_slice(&bound[..GROUP]);
        bound = &bound[GROUP + 1..];
    }
    let mut group = [0; GROUP];
    let known = bound.len().min(GROUP);
    group[..known].copy_from_slice(&bound[..known]);
    let length = (0..GROUP).find(|&length| &encode(&group[..length])[..] >= bound).unwrap_or(GROUP);
    key.extend_from_slice(&group[..length]);
    key
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn bounds_are_encoded_as_pd_shows_them() {
        let (start, end) = encoded_bounds(Keyspace::raw(0), &Span::new("abcd", ""));
        assert_eq!(&start[..], b"r\0\0\0abcd\xff\0\0\0\0\0\0\0\0\xf7");
        assert_eq!(&end[..], b"r\0\0\x01\0\0\0\0\xfb");
        assert_eq!(encoded_bounds(Keyspace::V1, &Span::new("a", "")), ("a".into(), "".into()));
    }

    #[test]
    fn a_region_is_clipped_to_the_keyspace() {
        let clip = |start: &[u8], end: &[u8]| {
            user_span(Keyspace::raw(1), &encode(start), &encode(end)).map(|span| span.to_string())
        };
        assert_eq!(clip(b"r\0\0\0z", b"r\0\0\x01m").unwrap(), "..m");
        assert_eq!(clip(b"r\0\0\x01m", b"x\0\0\0").unwrap(), "m..");
        assert_eq!(clip(b"r\0\0\0", b"r\0\0\x01"), None);
        assert_eq!(clip(b"r\0\0\x02", b"x"), None);
        assert_eq!(user_span(Keyspace::raw(1), b"", b""), Some(Span::all()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), cases: 4000, ..Default::default()
        })]

        #[test]
        fn any_bound_divides_plain_keys_as_it_divides_encoded_ones(
            key in vec(select(&[0_u8, 0, 1, 0xff][..]), 0..18),
            kept in 0_usize..28,
            tail in vec(select(&[0_u8, 1, 0xf0, 0xf7, 0xfb, 0xff][..]), 0..4),
        ) {
            let mut bound = encode(&key);
            prop_assert_eq!(&first_key_from(&bound), &key);
            prop_assert_eq!(encoded_length(&[&bound[..], &tail].concat()), Some(bound.len()));
            prop_assert_eq!(encoded_length(&bound[..bound.len() - 1]), None);
            bound.truncate(kept);
            bound.extend(tail);
            let first = first_key_from(&bound);
            prop_assert!(encode(&first) >= bound);
            prop_assert_eq!(encode(&key) >= bound, key >= first);
        }
    }
}
