//! The messages that wait for one partition, joined into the entries that a broker stores.
//!
//! Only neighbours with the same key share an entry. A `Key_Shared` subscription hands out whole
//! entries by one key, so it would give a mixed entry's other keys to the wrong consumer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use magnetar_proto::pb::{CompressionType, KeyValue, MessageMetadata, SingleMessageMetadata};
use parking_lot::Mutex;
use prost::Message as _;
use spanfeed_codec::Message;
use spanfeed_codec::keys::OLD_VALUE_HEADER;
use spanfeed_messages::InFlightBatch;
use tokio::sync::Notify;

use crate::compression::Compression;

pub struct Queue {
    format: EntryFormat,
    entries: Mutex<VecDeque<Entry>>,
    filled: Notify,
}

#[derive(Clone, Copy)]
pub struct EntryFormat {
    /// Pulsar's keys are text, so one of bytes goes in base64, with a flag that says so.
    pub has_binary_keys: bool,
    /// The most that share an entry, and the largest entry that they share.
    pub messages_max: usize,
    pub bytes_max: usize,
    pub compression: Compression,
}

/// A batch of messages, as one entry of a partition.
pub struct Entry {
    key: Option<String>,
    is_key_base64: bool,
    payload: Vec<u8>,
    /// How `payload` is compressed, and its size before that.
    compression: Option<(CompressionType, usize)>,
    published_ms: u64,
    /// One for each message.
    batches: Vec<Arc<InFlightBatch>>,
}

impl Queue {
    pub fn new(format: EntryFormat) -> Self {
        Self { format, entries: Mutex::default(), filled: Notify::new() }
    }

    pub fn push(&self, message: &Message<'_>, batch: &Arc<InFlightBatch>) {
        let header = message_header(message, self.format.has_binary_keys);
        let value = message.value.unwrap_or_default();
        let header_bytes = header.encoded_len();
        let size = size_of::<u32>() + header_bytes + value.len();

        let mut entries = self.entries.lock();
        let joins_last = entries.back().is_some_and(|last| {
            last.key == header.partition_key
                && last.batches.len() < self.format.messages_max
                && last.payload.len() + size <= self.format.bytes_max
        });
        if !joins_last {
            entries.push_back(Entry::new(&header));
        }
        let entry = entries.back_mut().expect("there is one by now");
        entry.payload.reserve(size);
        entry.payload.extend_from_slice(&(header_bytes as u32).to_be_bytes());
        header.encode(&mut entry.payload).expect("a vector has room");
        entry.payload.extend_from_slice(value);
        entry.batches.push(batch.clone());
        drop(entries);
        self.filled.notify_one();
    }

    /// The oldest entry, as full as it has become. Cancelling this loses nothing.
    pub async fn pop(&self) -> Entry {
        loop {
            let oldest = self.entries.lock().pop_front();
            match oldest {
                Some(entry) => return entry.compressed(self.format.compression),
                None => self.filled.notified().await,
            }
        }
    }
}

impl Entry {
    fn new(first: &SingleMessageMetadata) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            key: first.partition_key.clone(),
            is_key_base64: first.partition_key_b64_encoded(),
            payload: Vec::new(),
            compression: None,
            published_ms: now.as_millis() as u64,
            batches: Vec::new(),
        }
    }

    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// What counts against the broker's limit.
    pub fn size(&self) -> usize {
        self.payload.len() + self.key.as_ref().map_or(0, String::len)
    }

    pub fn message_count(&self) -> i32 {
        self.batches.len() as i32
    }

    /// It lacks the producer's name and the sequence id.
    pub fn metadata(&self) -> MessageMetadata {
        let uncompressed_size = self.compression.map_or(self.payload.len(), |(_, size)| size);
        MessageMetadata {
            publish_time: self.published_ms,
            partition_key: self.key.clone(),
            partition_key_b64_encoded: self.is_key_base64.then_some(true),
            compression: self.compression.map(|(kind, _)| kind.into()),
            uncompressed_size: Some(uncompressed_size as u32),
            num_messages_in_batch: Some(self.message_count()),
            ..MessageMetadata::default()
        }
    }

    pub fn acknowledge(&self) {
        for batch in &self.batches {
            batch.acknowledge();
        }
    }

    fn compressed(mut self, compression: Compression) -> Self {
        if let Some((kind, payload)) = compression.apply(&self.payload) {
            self.compression = Some((kind, self.payload.len()));
            self.payload = payload;
        }
        self
    }
}

fn message_header(message: &Message<'_>, has_binary_keys: bool) -> SingleMessageMetadata {
    let base64 = |bytes| base64_simd::STANDARD.encode_to_string(bytes);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let property = |&(name, value): &(&str, _)| match name {
        OLD_VALUE_HEADER => KeyValue { key: format!("{name}_base64"), value: base64(value) },
        _ => KeyValue { key: name.into(), value: text(value) },
    };
    let is_key_base64 = has_binary_keys && message.key.is_some();
    SingleMessageMetadata {
        partition_key: message.key.map(|key| if is_key_base64 { base64(key) } else { text(key) }),
        partition_key_b64_encoded: is_key_base64.then_some(true),
        properties: message.headers.iter().map(property).collect(),
        payload_size: message.value.map_or(0, <[u8]>::len) as i32,
        null_value: message.value.is_none().then_some(true),
        ..SingleMessageMetadata::default()
    }
}
