//! A producer as one broker knows it, from its creation until the first failure.

use std::sync::Arc;

use magnetar_proto::pb::base_command::Type;
use magnetar_proto::pb::{BaseCommand, CommandCloseProducer, CommandProducer};
use spanfeed_core::{Error, Result};

use crate::connection::{Connection, Receipts};
use crate::frames::{Outgoing, command};
use crate::queue::Entry;
use crate::refusal::body_of;

/// Dropping it closes the producer.
pub struct Session {
    connection: Arc<Connection>,
    id: u64,
    name: Arc<str>,
    receipts: Receipts,
    /// The highest that the partition has had under this name, if it deduplicates.
    pub last_sequence_id: Option<u64>,
}

impl Session {
    /// A broker refuses a `name` for as long as another connection has a producer of it.
    pub async fn open(
        connection: Arc<Connection>,
        partition: &str,
        name: Option<&str>,
    ) -> Result<Self> {
        let id = connection.new_id();
        let receipts = connection.add_producer(id)?;
        let mut session =
            Self { connection, id, name: "".into(), receipts, last_sequence_id: None };
        let create = |request_id| BaseCommand {
            producer: Some(CommandProducer {
                topic: partition.into(),
                producer_id: id,
                request_id,
                producer_name: name.map(str::to_owned),
                user_provided_producer_name: Some(name.is_some()),
                ..CommandProducer::default()
            }),
            ..command(Type::Producer)
        };
        let answer = session.connection.request(create).await?;
        let created = body_of(*answer, |it| it.producer_success)?;
        session.last_sequence_id = created.last_sequence_id().try_into().ok();
        session.name = created.producer_name.into();
        Ok(session)
    }

    pub fn send(&self, sequence_id: u64, entry: &Arc<Entry>) -> Result<()> {
        // The broker would hang up without a word.
        let limit = self.connection.entry_bytes_max();
        if entry.size() > limit {
            return Err(Error::invalid(format!(
                "a message takes {} bytes, and the broker takes {limit}. Raise its maxMessageSize",
                entry.size()
            )));
        }
        self.connection.send(Outgoing::Entry {
            producer_id: self.id,
            producer_name: self.name.clone(),
            sequence_id,
            entry: entry.clone(),
        });
        Ok(())
    }

    /// The sequence id of the next entry that is stored. Cancelling this loses nothing.
    pub async fn receipt(&mut self) -> Result<u64> {
        let receipt = self.receipts.recv().await;
        receipt.unwrap_or_else(|| Err(Error::unavailable("the connection has ended")))
    }

    /// Ends the connection too, which may be dead.
    pub fn abandon(&self, why: String) -> Error {
        self.connection.close(why)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.remove_producer(self.id);
        let request_id = self.connection.new_id();
        let close = CommandCloseProducer { producer_id: self.id, request_id, ..Default::default() };
        let close = BaseCommand { close_producer: Some(close), ..command(Type::CloseProducer) };
        self.connection.send(close.into());
    }
}
