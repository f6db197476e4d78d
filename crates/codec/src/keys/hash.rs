//! The two hashes that choose partitions.

use spanfeed_core::Keyspace;

/// MurmurHash3 (x86, 32 bits, seed 0) of the keyspace's prefix and the key. A prefix is exactly one
/// block, so the two need not be joined.
#[inline]
pub fn murmur3(keyspace: Keyspace, key: &[u8]) -> u32 {
    let scramble =
        |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let mix = |hash: u32, block: &[u8; 4]| {
        let hash = (hash ^ scramble(u32::from_le_bytes(*block))).rotate_left(13);
        hash.wrapping_mul(5).wrapping_add(0xe654_6b64)
    };
    let (blocks, tail) = key.as_chunks();
    let start = match &keyspace {
        Keyspace::V1 | Keyspace::V1Txn => 0,
        Keyspace::V2(prefix) => mix(0, prefix),
    };
    let mut hash = blocks.iter().fold(start, mix) ^ scramble(little_endian(tail));
    hash ^= (keyspace.prefix().len() + key.len()) as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

/// As Kafka's Java client chooses partitions, so that a topic joins with anyone's.
#[inline]
pub fn java_client(key: &[u8]) -> u32 {
    murmur2(key) & 0x7fff_ffff
}

/// MurmurHash2, with the seed that Kafka's clients use.
#[inline]
fn murmur2(key: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let mix = |hash: u32, block: &[u8; 4]| {
        let word = u32::from_le_bytes(*block).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ (word >> 24)).wrapping_mul(M)
    };
    let (blocks, tail) = key.as_chunks();
    let mut hash = blocks.iter().fold(0x9747_b28c ^ key.len() as u32, mix);
    if !tail.is_empty() {
        hash = (hash ^ little_endian(tail)).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}

fn little_endian(tail: &[u8]) -> u32 {
    tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn murmur3_agrees_with_tikv_cdc() {
        let keys: [&[u8]; 5] = [b"a", b"key1", b"hello", b"user:42", b"\xff\x00"];
        let hashes = [0xde51_0e4a, 0xb244_ad94, 0xa3ef_cf0b, 0x727b_1d18, 0x4fb9_2c46];
        assert_eq!(keys.map(|key| murmur3(Keyspace::raw(0), key)), hashes);
        assert_eq!(murmur3(Keyspace::V1, b"r\0\0\0hello"), hashes[2]);
    }

    #[test]
    fn murmur2_agrees_with_kafka() {
        let keys: [&[u8]; 4] = [b"21", b"abc", b"foobar", b"a-little-bit-long-string"];
        let hashes = [-973_932_308, 479_470_107, -790_332_482, -985_981_536];
        assert_eq!(keys.map(|key| murmur2(key) as i32), hashes);
    }
}
