//! How `--memory` is shared out.

use spanfeed_core::{Budget, Mode};
use spanfeed_sink::Delivery;

/// More than this between the sorter and the sink gains nothing.
const RELEASED_BYTES_MAX: usize = 16 << 20;

/// Each holder of memory has a share of its own. With one pool, a holder that frees only when the
/// feed moves could take all of it and stop the feed for good.
#[derive(Clone, Debug)]
pub struct Memory {
    /// The sink's requests and its libraries' queues.
    pub sink: Budget,
    /// Changes from the source, until the sink or the sorter is done with them.
    pub(crate) changes: Budget,
    /// The eager window, or the sorter.
    pub(crate) order: Budget,
    /// Changes from the sorter, until the sink is done with them.
    pub(crate) released: Budget,
    /// The same as rows, in table mode.
    pub(crate) rows: Budget,
    /// Prewrites, until they are committed or rolled back.
    pub(crate) prewrites: Budget,
    /// A redo log's files. Zero without a log.
    log_files: Budget,
    /// Changes that the log has read back, until the sink is done with them.
    read_back: Budget,
    mode: Mode,
    delivery: Delivery,
}

impl Memory {
    pub fn new(total_bytes: usize, mode: Mode, delivery: Delivery) -> Self {
        let [sink, changes, order, released, rows, prewrites, log_files, read_back] =
            Default::default();
        let memory = Self {
            sink,
            changes,
            order,
            released,
            rows,
            prewrites,
            log_files,
            read_back,
            mode,
            delivery,
        };
        memory.resize(total_bytes);
        memory
    }

    /// What is held beyond a smaller share drains away by itself.
    pub fn resize(&self, total_bytes: usize) {
        let eighth = total_bytes / 8;
        let (changes, order, released) = match self.delivery {
            Delivery::Eager => (5 * eighth, 2 * eighth, 0),
            Delivery::Ordered => (2 * eighth, 4 * eighth, eighth.min(RELEASED_BYTES_MAX)),
        };
        let prewrites = if self.mode.is_raw() { 0 } else { order / 2 };
        let order = order - prewrites;
        self.prewrites.set_limit(prewrites);
        let log = if self.log_files.limit() > 0 { order / 2 } else { 0 };
        self.log_files.set_limit(log - log / 4);
        self.read_back.set_limit(log / 4);
        self.sink.set_limit(eighth);
        self.changes.set_limit(changes);
        self.order.set_limit(order - log);
        let rows = if self.mode == Mode::Table { released / 2 } else { 0 };
        self.released.set_limit(released - rows);
        self.rows.set_limit(rows);
    }

    /// Gives half of the sorter's share to a redo log: for its files, and for what it reads back.
    pub fn share_with_log(&self) -> [Budget; 2] {
        self.log_files.set_limit(1);
        self.resize(self.sink.limit() * 8);
        [self.log_files.clone(), self.read_back.clone()]
    }

    /// Whether changes wait for the sink. A snapshot's go past the sorter.
    pub(crate) fn is_with_sink(&self, is_snapshot: bool) -> bool {
        let is_direct = is_snapshot || self.delivery == Delivery::Eager;
        let shares = [&self.released, &self.rows, &self.read_back];
        shares.into_iter().chain(is_direct.then_some(&self.changes)).any(|share| share.used() > 0)
    }

    pub fn used(&self) -> usize {
        let shares =
            [&self.sink, &self.changes, &self.order, &self.released, &self.rows, &self.prewrites];
        shares.into_iter().chain([&self.log_files, &self.read_back]).map(Budget::used).sum()
    }
}
