//! Which of a store's shared streams a source goes on.
//!
//! A stream can be paused only as a whole, and a scan must wait for its sink. So all sources begin
//! on one stream, and one that keeps the others waiting is moved to one of the other three.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use spanfeed_tikv::Store;

use super::stream::{Pace, SharedStream, Substream};

pub(crate) const STREAMS_PER_STORE: usize = 4;

/// The open streams of each store.
#[derive(Clone, Debug, Default)]
pub(crate) struct Multiplexer(Arc<Mutex<BTreeMap<u64, Vec<Arc<SharedStream>>>>>);

impl Multiplexer {
    pub fn open(&self, store_id: u64, store: &Store, pace: Pace) -> Substream {
        let mut by_store = self.0.lock().expect("no panic under this lock");
        let streams = by_store.entry(store_id).or_default();
        let streams_max = match pace {
            Pace::Prompt => 1,
            Pace::Backlogged => STREAMS_PER_STORE - 1,
        };
        loop {
            streams.retain(|stream| stream.is_open());
            let suitable = || streams.iter().filter(|stream| stream.pace == pace);
            if suitable().count() < streams_max {
                let (stream, substream) = SharedStream::open(store, pace);
                streams.push(stream);
                return substream;
            }
            // It may have ended just now.
            let emptiest = suitable().min_by_key(|stream| stream.members());
            if let Some(substream) = emptiest.and_then(SharedStream::join) {
                return substream;
            }
        }
    }
}
