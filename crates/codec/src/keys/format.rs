//! What a format for keys must provide, and the encoder that any of them becomes.

use std::fmt;
use std::sync::Arc;

use spanfeed_core::{Change, ChangeRef, Error, Keyspace, Result, Ts};

use crate::message::{Message, Messages};
use crate::options::Options;

/// A format as a sink URI names it: one line of the table.
pub struct Protocol {
    /// In lower case. The first is its own, and the rest are the peers' other names for it.
    pub names: &'static [&'static str],
    /// Reads the format's own options.
    pub configure: fn(&Options<'_>) -> Result<Arc<dyn Format>>,
    /// A compacted topic takes no message without a key.
    pub resolved_has_key: bool,
    /// A claim check keeps the message's key as it is, so its object may hold the value alone.
    pub claim_keeps_key: bool,
    pub(super) recognises: fn(&Message<'_>) -> bool,
    pub(super) decode: Decode,
}

/// Gives each event to the function. The error says what is wrong with the message.
type Decode = fn(&Message<'_>, &mut dyn FnMut(Event<'_>)) -> Result<(), String>;

/// A format with its options. The provided methods take many changes, and are compiled for each
/// format, so that a change costs no dynamic call.
pub trait Format: Send + Sync {
    /// The partition of a user key is this, modulo the count.
    fn hash(&self, keyspace: Keyspace, key: &[u8]) -> u32;

    /// No less than the key, the value and the old value take in a message.
    fn data_size_bound(&self, change: ChangeRef<'_>) -> usize;

    /// Appends one message. With a `claim`, it is the short one for a change stored at that location.
    fn write(
        &self,
        keyspace: Keyspace,
        change: ChangeRef<'_>,
        claim: Option<&str>,
        out: &mut Messages,
    );

    /// Adds a change to the last message, if the format allows that and it stays within `size_max`.
    fn extend(
        &self,
        keyspace: Keyspace,
        change: ChangeRef<'_>,
        size_max: usize,
        out: &mut Messages,
    ) -> bool;

    fn write_resolved(&self, ts: Ts, out: &mut Messages);

    /// See [`Encoder::route`].
    fn route_all(
        &self,
        keyspace: Keyspace,
        changes: &[Change],
        partitions: u32,
        out: &mut Vec<Route>,
    ) {
        const FIELDS_BYTES: usize = 176;
        const TXN_FIELDS_BYTES: usize = 80;
        out.extend(changes.iter().map(|change| {
            let change = change.view();
            let txn_fields_bytes = if change.start_ts > Ts::ZERO { TXN_FIELDS_BYTES } else { 0 };
            Route {
                partition: self.hash(keyspace, change.key) % partitions,
                size_bound: FIELDS_BYTES + txn_fields_bytes + self.data_size_bound(change),
            }
        }));
    }

    /// See [`Encoder::encode`].
    fn write_all(
        &self,
        keyspace: Keyspace,
        changes: &[Change],
        limits: Limits,
        out: &mut Messages,
    ) -> Result<(), Box<TooLarge>> {
        let shared_bytes_max = limits.batch_bytes_max.min(limits.message_bytes_max);
        let mut sharing = 0;
        for (index, change) in changes.iter().enumerate() {
            let change = change.view();
            if (1..limits.batch_changes_max).contains(&sharing)
                && self.extend(keyspace, change, shared_bytes_max, out)
            {
                sharing += 1;
                continue;
            }
            sharing = 1;
            self.write(keyspace, change, None, out);
            if out.last_size() > limits.message_bytes_max {
                return Err(Box::new(TooLarge { index, whole: out.split_off_last() }));
            }
        }
        Ok(())
    }
}

/// Turns one feed's changes into messages.
#[derive(Clone)]
pub struct Encoder {
    pub format: Arc<dyn Format>,
    pub keyspace: Keyspace,
    pub limits: Limits,
}

/// Sizes are those of [`Message::size`].
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most changes that share a message.
    pub batch_changes_max: usize,
    /// The largest message that changes share. A larger change goes alone.
    pub batch_bytes_max: usize,
    /// The largest message of any kind.
    pub message_bytes_max: usize,
}

/// Where a change goes, and what it takes there.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub partition: u32,
    /// No less than the change adds to the messages. Quicker to learn than the exact size.
    pub size_bound: usize,
}

/// A change that fits in no message.
#[derive(Debug)]
pub struct TooLarge {
    /// Among the changes that were given.
    pub index: usize,
    /// Holds the one message that it would have been.
    pub whole: Messages,
}

/// What a message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Change(ChangeRef<'a>),
    /// No new change at or below this ts follows in the partition.
    Resolved(Ts),
    /// The real message was too large, and is stored at this location.
    Claim(&'a str),
}

impl Protocol {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// Gives each event of `message` to `each`, in order. Those before a damaged one are given
    /// before the error is returned.
    pub fn decode(&self, message: &Message<'_>, mut each: impl FnMut(Event<'_>)) -> Result<()> {
        (self.decode)(message, &mut each)
            .map_err(|why| Error::invalid(format!("not a valid {self} message: {why}")))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Encoder {
    /// Appends a route for each change, among so many `partitions`.
    pub fn route(&self, changes: &[Change], partitions: u32, out: &mut Vec<Route>) {
        self.format.route_all(self.keyspace, changes, partitions, out);
    }

    /// Appends messages for `changes`, which belong to one partition. It stops at a change that is
    /// too large, and can be called again for those after it.
    pub fn encode(&self, changes: &[Change], out: &mut Messages) -> Result<(), Box<TooLarge>> {
        self.format.write_all(self.keyspace, changes, self.limits, out)
    }

    /// Appends the short message that stands for a change stored at `location`, and returns its size.
    pub fn encode_claim(&self, change: ChangeRef<'_>, location: &str, out: &mut Messages) -> usize {
        self.format.write(self.keyspace, change, Some(location), out);
        out.last_size()
    }

    pub fn encode_resolved(&self, ts: Ts, out: &mut Messages) {
        self.format.write_resolved(ts, out);
    }
}
