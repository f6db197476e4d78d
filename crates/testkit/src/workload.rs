//! Seeded writes, and a record of those that were acknowledged.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;

use crate::{Ack, Client, Contents, Put, StoredValue, until};

const WRITERS: usize = 4;
const PAUSE: Duration = Duration::from_millis(60);

/// The workload's keys begin with `key(0)` up to, and without, `key(KEYS)`.
pub const KEYS: usize = 200;

/// Keys that sort as their numbers do.
pub fn key(index: usize) -> String {
    format!("key{index:08}")
}

/// A value that compresses to about half.
pub fn value(rng: &mut Rng, size: usize) -> Vec<u8> {
    let mut value = vec![b'.'; size];
    rng.fill(&mut value[..size / 2]);
    value
}

/// The first `count` keys, with values of `size` bytes.
pub fn pairs(seed: u64, count: usize, size: usize) -> impl Iterator<Item = Put> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(move |index| Put::new(key(index), value(&mut rng, size)))
}

/// Writers that put, overwrite and delete in the background, with and without TTLs.
pub struct Workload {
    writers: JoinSet<Contents>,
    progress: Arc<Progress>,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub writes: AtomicU64,
    pub stopping: AtomicBool,
}

impl Progress {
    pub async fn advance(&self, count: u64) {
        let goal = self.writes.load(Relaxed) + count;
        until("more writes", || async { self.writes.load(Relaxed) >= goal }).await;
    }
}

impl Workload {
    pub fn start(client: &Client, seed: u64) -> Self {
        Self::paced(client, seed, PAUSE)
    }

    /// Each of the four writers rests for `pause` after each write.
    pub fn paced(client: &Client, seed: u64, pause: Duration) -> Self {
        let mut rng = Rng::with_seed(seed);
        let progress = Arc::<Progress>::default();
        let writers = (0..WRITERS)
            .map(|writer| write(client.clone(), writer, rng.fork(), pause, progress.clone()))
            .collect();
        Self { writers, progress }
    }

    /// Waits until `count` more writes have been acknowledged.
    pub async fn advance(&self, count: u64) {
        self.progress.advance(count).await;
    }

    /// What the acknowledged writes add up to.
    pub async fn stop(self) -> Contents {
        self.progress.stopping.store(true, Relaxed);
        Contents(
            self.writers.join_all().await.into_iter().flat_map(|contents| contents.0).collect(),
        )
    }
}

/// Each writer has keys of its own, so that the last acknowledged write of a key is known.
async fn write(
    client: Client,
    writer: usize,
    mut rng: Rng,
    pause: Duration,
    progress: Arc<Progress>,
) -> Contents {
    let mut keys: Vec<_> = (writer..KEYS).step_by(WRITERS).map(key).collect();
    let mut contents = Contents::default();
    while !progress.stopping.load(Relaxed) {
        let first = rng.usize(..keys.len());
        let slots = first..keys.len().min(first + if rng.u8(..8) == 0 { 4 } else { 1 });
        let ack = if slots.len() == 1 && rng.u8(..5) == 0 {
            contents.0.remove(keys[first].as_bytes());
            client.delete(&keys[first]).await
        } else {
            let put = |key: &String| {
                let ttl = if rng.u8(..4) == 0 { rng.u64(3600..100_000) } else { 0 };
                let size = rng.usize(..200);
                Put { ttl, ..Put::new(key, value(&mut rng, size)) }
            };
            let puts: Vec<_> = keys[slots.clone()].iter().map(put).collect();
            let ack = client.put_all(puts.clone()).await;
            contents.0.extend(
                puts.into_iter().map(|put| (put.key, StoredValue::new(put.value, put.ttl))),
            );
            ack
        };
        let serial = progress.writes.fetch_add(1, Relaxed);
        // Leaving some keys for good keeps a lost write from being covered up by a later one. A key
        // with an attempt still at large must be left too, since that attempt could undo a later write.
        if ack == Ack::Repeated || rng.u8(..4) == 0 {
            for slot in slots {
                keys[slot] = format!("{}/{serial}", key(slot * WRITERS + writer));
            }
        }
        tokio::time::sleep(pause).await;
    }
    contents
}
