//! What is around the nodes: the clock, the source and the sinks.

use std::collections::{BTreeMap, BTreeSet};

use spanfeed_core::{Span, Ts};

/// Each is a region of its own.
pub(super) const KEYS: &[u8; 16] = b"abcdefghijklmnop";
pub(super) const TICK_MS: u64 = 100;

/// The source and the sinks.
pub(super) struct Environment {
    pub rng: fastrand::Rng,
    pub tick: u64,
    /// Changes a second, by key.
    pub loads: BTreeMap<u8, u64>,
    /// Every region has been merged into its neighbours.
    pub shrunk: bool,
    /// Keys that sinks refuse.
    pub refused: BTreeSet<u8>,
    /// By the feed's uid and the key.
    pub sinks: BTreeMap<(String, u8), SinkKey>,
    pub started: BTreeSet<u64>,
}

/// What a sink has of one key.
#[derive(Default)]
pub(super) struct SinkKey {
    /// Everything up to here has been sent, with no gap.
    pub sent: Ts,
    /// A write may still be on its way.
    pub dirty: bool,
    /// Writers that have opened the sink, and that no successor has fenced.
    pub unfenced: BTreeSet<u64>,
}

impl Environment {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            tick: 1000,
            loads: BTreeMap::new(),
            shrunk: false,
            refused: BTreeSet::new(),
            sinks: BTreeMap::new(),
            started: BTreeSet::new(),
        }
    }

    pub fn now(&self) -> Ts {
        Ts::from_parts(self.tick * TICK_MS, 0)
    }

    pub fn key(&mut self, uid: &str, key: u8) -> &mut SinkKey {
        self.sinks.get_mut(&(uid.to_owned(), key)).unwrap()
    }

    pub fn load(&self, span: &Span) -> u64 {
        keys_in(span).filter_map(|key| self.loads.get(&key)).sum()
    }
}

pub(super) fn keys_in(span: &Span) -> impl Iterator<Item = u8> + use<> {
    let span = span.clone();
    KEYS.iter().copied().filter(move |key| span.contains(&[*key]))
}
