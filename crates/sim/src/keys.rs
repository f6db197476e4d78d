//! Keyspace prefixes, and the memcomparable form of region bounds.

use bytes::Bytes;

pub const RAW: u8 = b'r';
pub const TRANSACTIONAL: u8 = b'x';

/// How PD and region errors show a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bounds {
    Plain,
    Encoded,
}

pub fn prefix(mode: u8, keyspace: u32) -> Bytes {
    let mut prefix = keyspace.to_be_bytes();
    prefix[0] = mode;
    Bytes::copy_from_slice(&prefix)
}

/// Whether `key` lies before `end`, where an empty end is unbounded.
pub fn before(key: &[u8], end: &[u8]) -> bool {
    end.is_empty() || key < end
}

pub fn encode(key: &[u8]) -> Vec<u8> {
    let (groups, rest) = key.as_chunks::<8>();
    let mut encoded = Vec::with_capacity(encoded_len(key));
    for group in groups {
        encoded.extend_from_slice(group);
        encoded.push(0xff);
    }
    encoded.extend_from_slice(rest);
    encoded.resize(encoded.len() + 8 - rest.len(), 0);
    encoded.push(0xf7 + rest.len() as u8);
    encoded
}

pub fn encoded_len(key: &[u8]) -> usize {
    (key.len() / 8 + 1) * 9
}

/// Ignores whatever follows the key, as a store does, because that may be a timestamp.
pub fn decode(encoded: &[u8]) -> Option<Bytes> {
    let mut key = Vec::new();
    for [group @ .., marker] in encoded.as_chunks::<9>().0 {
        let (data, padding) = group.split_at(usize::from(marker.checked_sub(0xf7)?));
        key.extend_from_slice(data);
        if !padding.is_empty() {
            return padding.iter().all(|&byte| byte == 0).then(|| key.into());
        }
    }
    None
}

impl Bounds {
    pub fn bound(self, key: &Bytes) -> Bytes {
        if self == Self::Encoded && !key.is_empty() { encode(key).into() } else { key.clone() }
    }

    pub fn key_of_bound(self, bound: &[u8]) -> Option<Bytes> {
        if self == Self::Encoded { decode(bound) } else { Some(Bytes::copy_from_slice(bound)) }
    }
}
