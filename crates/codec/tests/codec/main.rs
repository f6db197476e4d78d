//! The formats, through the crate's public interface.

mod frozen;
mod properties;
mod recording;

use spanfeed_codec::keys::{self, Encoder, Event, Limits, PROTOCOLS, Protocol, Route};
use spanfeed_codec::{Message, Messages, Options};
use spanfeed_core::{BatchBuilder, Budget, Change, ChangeRef, Keyspace, Result};

const LIMITS: Limits =
    Limits { batch_changes_max: 16, batch_bytes_max: 1 << 20, message_bytes_max: 1 << 20 };

fn named(name: &str) -> &'static Protocol {
    keys::protocol(name).unwrap()
}

fn encoder(protocol: &Protocol, limits: Limits) -> Encoder {
    let format = (protocol.configure)(&Options::of(&"test://".parse().unwrap())).unwrap();
    Encoder { format, keyspace: Keyspace::raw(0), limits }
}

fn owned(changes: &[ChangeRef<'_>]) -> Vec<Change> {
    let mut builder = BatchBuilder::default();
    changes.iter().for_each(|change| builder.push(*change));
    builder.finish(&Budget::new(1))
}

fn encode(encoder: &Encoder, changes: &[ChangeRef<'_>]) -> Messages {
    let mut out = Messages::default();
    encoder.encode(&owned(changes), &mut out).unwrap();
    out
}

fn route(encoder: &Encoder, change: ChangeRef<'_>, partitions: u32) -> Route {
    let mut routes = Vec::new();
    encoder.route(&owned(&[change]), partitions, &mut routes);
    routes[0]
}

/// Each event in its debug form, which outlives the decoder's buffers.
fn decode(protocol: &Protocol, message: &Message<'_>) -> Result<Vec<String>> {
    let mut events = Vec::new();
    protocol.decode(message, |event| events.push(format!("{event:?}")))?;
    Ok(events)
}

fn events(changes: &[ChangeRef<'_>]) -> Vec<String> {
    changes.iter().map(|change| format!("{:?}", Event::Change(*change))).collect()
}
