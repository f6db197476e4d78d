//! Writes one partition in order, through any number of sessions.
//!
//! An entry is kept until its receipt comes. A new session begins with all entries that have none,
//! under the same name and sequence ids, so a broker that deduplicates stores each once. Since a
//! broker admits one producer of a name at a time, no write of an old session can follow a new one's.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use spanfeed_core::metrics::Sent;
use spanfeed_core::{Error, ErrorKind, Result};
use spanfeed_sink::Context;
use tokio::time::{Instant, sleep, sleep_until};

use crate::client::{BACKOFF, Client};
use crate::pinned;
use crate::queue::{Entry, Queue};
use crate::session::Session;
use crate::topic_name::TopicName;

const IN_FLIGHT_ENTRIES_MAX: usize = 1000;
const IN_FLIGHT_BYTES_MAX: usize = 4 << 20;
/// Each run leaves at least this gap in its name's sequence ids, so that of two processes that run
/// as one feed, one is far behind and notices.
const SEQUENCE_GAP: u64 = 1 << 32;
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// What the producers of one span share.
pub struct Publisher {
    pub client: Client,
    name: String,
    /// The names of earlier writers of the span's keys.
    predecessors: Vec<String>,
    sent: Sent,
    last_warning: Mutex<Option<Instant>>,
}

pub struct Producer {
    publisher: Arc<Publisher>,
    topic: TopicName,
    /// The topic's count of partitions that the feed keeps to.
    pinned_count: u32,
    partition: String,
    queue: Arc<Queue>,
    /// `None` until the first session.
    window: Option<Window>,
    /// Since the last session that got anywhere.
    failures: u32,
}

/// The entries that were sent and have no receipt. Their sequence ids are consecutive.
struct Window {
    entries: VecDeque<Arc<Entry>>,
    first_id: u64,
    bytes: usize,
}

impl Publisher {
    pub fn new(client: Client, context: &Context) -> Self {
        let feed = format!("spanfeed-{}", context.feed_id);
        let of_writer = |id: &u64| format!("{feed}-{id}");
        let writer = context.writer.as_ref();
        Self {
            client,
            name: writer.map_or_else(|| feed.clone(), |writer| of_writer(&writer.id)),
            predecessors: writer.iter().flat_map(|it| &it.predecessors).map(of_writer).collect(),
            sent: context.metrics.sent().clone(),
            last_warning: Mutex::default(),
        }
    }

    /// Counts a failure that is retried. Only some are logged, since all partitions fail together.
    pub fn report_retry(&self, error: &Error) {
        self.sent.count_error();
        let mut last = self.last_warning.lock();
        if last.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(%error, "trying again");
        }
    }
}

impl Producer {
    pub fn new(
        publisher: Arc<Publisher>,
        topic: TopicName,
        pinned_count: u32,
        partition: String,
        queue: Arc<Queue>,
    ) -> Self {
        Self { publisher, topic, pinned_count, partition, queue, window: None, failures: 0 }
    }

    /// Runs until an error that no retry can fix.
    pub async fn run(mut self) -> Error {
        let salt = fastrand::u64(..);
        loop {
            let Err(error) = self.run_session().await;
            let error = error.context(format_args!("topic {}", self.partition));
            if error.kind() != ErrorKind::Unavailable {
                return error;
            }
            self.publisher.report_retry(&error);
            sleep(BACKOFF.delay(self.failures, salt)).await;
            self.failures = self.failures.saturating_add(1);
        }
    }

    async fn run_session(&mut self) -> Result<Infallible> {
        let mut session = self.open_session().await?;
        let window = self.window.get_or_insert_with(|| Window::after(session.last_sequence_id));
        window.check_sole_writer(session.last_sequence_id)?;
        for (sequence_id, entry) in (window.first_id..).zip(&window.entries) {
            session.send(sequence_id, entry)?;
        }

        let timeout = self.publisher.client.settings.send_timeout;
        let mut deadline = Instant::now() + timeout;
        loop {
            tokio::select! {
                biased;
                receipt = session.receipt() => {
                    window.acknowledge(receipt?)?;
                    self.failures = 0;
                    deadline = Instant::now() + timeout;
                }
                entry = self.queue.pop(), if window.has_room() => {
                    if window.entries.is_empty() {
                        deadline = Instant::now() + timeout;
                    }
                    let entry = Arc::new(entry);
                    session.send(window.push(entry.clone()), &entry)?;
                }
                () = sleep_until(deadline), if !window.entries.is_empty() => {
                    return Err(session.abandon(format!("no receipt in {timeout:?}")));
                }
            }
        }
    }

    async fn open_session(&self) -> Result<Session> {
        let Publisher { client, name, predecessors, .. } = &*self.publisher;
        // A new producer would make a deleted topic again.
        pinned::check_unchanged(client, &self.topic, self.pinned_count).await?;
        let connection = client.owner_of(&self.partition).await?;
        if self.window.is_none() {
            // A predecessor's name is free only once its connection is gone, with all that was in it.
            for name in predecessors {
                Session::open(connection.clone(), &self.partition, Some(name)).await?;
            }
        }
        Session::open(connection, &self.partition, Some(name)).await
    }
}

impl Window {
    /// A broker that deduplicates drops whatever is not above `last_id`.
    fn after(last_id: Option<u64>) -> Self {
        let first_id = last_id.unwrap_or(0) + fastrand::u64(SEQUENCE_GAP..2 * SEQUENCE_GAP);
        Self { entries: VecDeque::new(), first_id, bytes: 0 }
    }

    fn check_sole_writer(&self, last_id: Option<u64>) -> Result<()> {
        if last_id.is_some_and(|id| id >= self.next_id()) {
            return Err(Error::invalid(
                "another process has written to it as this feed, so Pulsar would drop what follows \
                 as repeats. Run each feed once",
            ));
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.entries.len() < IN_FLIGHT_ENTRIES_MAX && self.bytes < IN_FLIGHT_BYTES_MAX
    }

    /// Returns the entry's sequence id.
    fn push(&mut self, entry: Arc<Entry>) -> u64 {
        let id = self.next_id();
        self.bytes += entry.size();
        self.entries.push_back(entry);
        id
    }

    fn acknowledge(&mut self, id: u64) -> Result<()> {
        let is_oldest = id == self.first_id;
        let Some(entry) = self.entries.pop_front_if(|_| is_oldest) else {
            return Err(Error::unavailable("a receipt has come out of order"));
        };
        self.first_id += 1;
        self.bytes -= entry.size();
        entry.acknowledge();
        Ok(())
    }

    fn next_id(&self) -> u64 {
        self.first_id + self.entries.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_processes_that_run_as_one_feed_the_earlier_notices() {
        let earlier = Window::after(None);
        assert_eq!(earlier.check_sole_writer(None), Ok(()));
        let later = Window::after(Some(earlier.first_id));
        assert_eq!(later.check_sole_writer(Some(earlier.first_id)), Ok(()));
        assert!(earlier.check_sole_writer(Some(later.first_id)).is_err());
    }
}
