//! Raw writes: one attempt, at one region. Retrying safely takes knowledge of what else is in
//! flight for the same keys, so it is the caller's job.
//!
//! Keys and values are copied once, straight into the message that the socket sends.

use std::time::Duration;

use http_body_util::Full;
use spanfeed_core::Keyspace;
use spanfeed_proto::kvrpcpb::{
    Context, RawBatchDeleteRequest, RawBatchPutRequest, RawBatchPutResponse,
};
use tonic::body::Body;

use crate::call::{RequestBuffer, call};
use crate::{Client, Region, StoreError};

/// The tags of fields 2 and 3 with a length. A request's pairs or keys are its field 2, and so is
/// a pair's key.
const FIELD_2: u8 = 2 << 3 | 2;
const FIELD_3: u8 = 3 << 3 | 2;
/// The most that a pair's tags, lengths, prefix and TTL take, and the rest of a request.
const PAIR_BYTES_MAX: usize = 32;
const REST_BYTES_MAX: usize = 128;

/// One request's worth of puts.
#[derive(Debug)]
pub struct Puts {
    message: RequestBuffer,
    keyspace: Keyspace,
    count: usize,
    /// It ends with the last that is not zero.
    ttls: Vec<u64>,
}

/// One request's worth of deletes.
#[derive(Debug)]
pub struct Deletes {
    message: RequestBuffer,
    keyspace: Keyspace,
}

#[derive(Debug)]
pub enum Write {
    Puts(Puts),
    Deletes(Deletes),
}

#[derive(Clone, Copy, Debug)]
pub struct WriteOptions {
    /// Takes the latched path, which applications' compare-and-swap needs of every writer.
    pub for_cas: bool,
    /// The store must not start the write later than this after receiving it.
    pub execution_limit: Duration,
}

impl Client {
    pub async fn write(
        &self,
        region: &Region,
        write: Write,
        options: WriteOptions,
    ) -> Result<(), StoreError> {
        self.call(region, options.execution_limit, |store, context| async move {
            let (path, message) = write.finish(context, options.for_cas);
            // The answer to deletes has the same fields.
            let answer: RawBatchPutResponse =
                call(store.channel, path, Default::default(), Body::new(Full::new(message)))
                    .unary()
                    .await?;
            Ok((answer.region_error, answer.error, ()))
        })
        .await
    }
}

impl Puts {
    /// With room for `count` pairs of `bytes` in all.
    pub fn new(keyspace: Keyspace, count: usize, bytes: usize) -> Self {
        Self { message: room_for(count, bytes), keyspace, count: 0, ttls: Vec::new() }
    }

    /// The TTL is in seconds, and 0 for none.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8], ttl: u64) {
        let out = &mut self.message.0;
        let prefix = self.keyspace.prefix();
        let field_bytes = |length| 1 + prost::length_delimiter_len(length) + length;
        begin_field(out, FIELD_2, field_bytes(prefix.len() + key.len()) + field_bytes(value.len()));
        push_key(out, prefix, key);
        begin_field(out, FIELD_3, value.len());
        out.extend_from_slice(value);
        if ttl != 0 {
            self.ttls.resize(self.count, 0);
            self.ttls.push(ttl);
        }
        self.count += 1;
    }
}

impl Deletes {
    /// With room for `count` keys of `bytes` in all.
    pub fn new(keyspace: Keyspace, count: usize, bytes: usize) -> Self {
        Self { message: room_for(count, bytes), keyspace }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        push_key(&mut self.message.0, self.keyspace.prefix(), key);
    }
}

impl Write {
    /// The method and the message. Fields may come in any order, so prost appends the others.
    fn finish(self, context: Context, for_cas: bool) -> (&'static str, bytes::Bytes) {
        let context = Some(context);
        match self {
            Self::Puts(Puts { message, count, mut ttls, .. }) => {
                // A single TTL stands for every pair.
                ttls.resize(if ttls.is_empty() { 1 } else { count }, 0);
                let rest = RawBatchPutRequest { context, ttls, for_cas, ..Default::default() };
                ("/tikvpb.Tikv/RawBatchPut", message.finish(&rest))
            }
            Self::Deletes(Deletes { message, .. }) => {
                let rest = RawBatchDeleteRequest { context, for_cas, ..Default::default() };
                ("/tikvpb.Tikv/RawBatchDelete", message.finish(&rest))
            }
        }
    }
}

fn room_for(count: usize, bytes: usize) -> RequestBuffer {
    RequestBuffer::with_capacity(bytes + count * PAIR_BYTES_MAX + REST_BYTES_MAX)
}

#[inline]
fn push_key(out: &mut Vec<u8>, prefix: &[u8], key: &[u8]) {
    begin_field(out, FIELD_2, prefix.len() + key.len());
    out.extend_from_slice(prefix);
    out.extend_from_slice(key);
}

#[inline]
fn begin_field(out: &mut Vec<u8>, tag: u8, mut length: usize) {
    out.push(tag);
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn decoded<M: Message + Default>(write: Write) -> M {
        let context = Context { region_id: 7, ..Default::default() };
        M::decode(write.finish(context, true).1.slice(5..)).unwrap()
    }

    #[test]
    fn prost_reads_what_was_written_whatever_the_lengths() {
        for (keyspace, length) in [Keyspace::V1, Keyspace::raw(9)]
            .into_iter()
            .flat_map(|it| (0..140).chain([20_000]).map(move |n| (it, n)))
        {
            let mut puts = Puts::new(keyspace, 0, 0);
            let mut deletes = Deletes::new(keyspace, 0, 0);
            let pairs = [(vec![1; length], vec![2; 1]), (vec![3; 1], vec![4; length])];
            for (key, value) in &pairs {
                puts.push(key, value, 0);
                deletes.push(key);
            }
            let puts: RawBatchPutRequest = decoded(Write::Puts(puts));
            let deletes: RawBatchDeleteRequest = decoded(Write::Deletes(deletes));
            assert!(puts.for_cas && deletes.for_cas && puts.context.unwrap().region_id == 7);
            assert_eq!((puts.pairs.len(), deletes.keys.len()), (2, 2));
            for (((key, value), put), deleted) in pairs.iter().zip(&puts.pairs).zip(&deletes.keys) {
                let key = [keyspace.prefix(), key].concat();
                assert!(put.key == key && put.value == value && *deleted == key);
            }
        }
    }

    #[test]
    fn there_is_a_ttl_for_each_pair_unless_none_has_one() {
        let sent = |ttls: [u64; 3]| {
            let mut puts = Puts::new(Keyspace::V1, 0, 0);
            ttls.into_iter().for_each(|ttl| puts.push(b"k", b"v", ttl));
            decoded::<RawBatchPutRequest>(Write::Puts(puts)).ttls
        };
        assert_eq!(
            [sent([0; 3]), sent([5, 0, 0]), sent([0, 0, 5])],
            [&[0][..], &[5, 0, 0], &[0, 0, 5]]
        );
    }
}
