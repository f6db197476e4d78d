//! The formats, through the crate's public interface.

mod frozen;
mod properties;
mod recording;

use spanfeed_codec::{Encoder, Event, Message, Messages, Protocol};
use spanfeed_core::{ChangeRef, Keyspace, Result};

fn encoder(protocol: Protocol) -> Encoder {
    Encoder {
        protocol,
        keyspace: Keyspace::raw(0),
        batch_changes_max: 16,
        batch_bytes_max: 1 << 20,
        message_bytes_max: 1 << 20,
    }
}

fn encode(encoder: Encoder, changes: &[ChangeRef<'_>]) -> Messages {
    let mut out = Messages::default();
    encoder.encode(&mut changes.iter().copied(), &mut out).unwrap();
    out
}

/// Each event in its debug form, which outlives the decoder's buffers.
fn decode(protocol: Protocol, message: &Message<'_>) -> Result<Vec<String>> {
    let mut events = Vec::new();
    protocol.decode(message, |event| events.push(format!("{event:?}")))?;
    Ok(events)
}

fn events(changes: &[ChangeRef<'_>]) -> Vec<String> {
    changes.iter().map(|change| format!("{:?}", Event::Change(*change))).collect()
}
