//! What a source gives out.

use spanfeed_core::{Change, Span, Ts};
use spanfeed_order::SortCommand;
use spanfeed_tikv::Lock;

#[derive(Debug)]
pub enum Event {
    Changes(Vec<Change>),
    /// Work for the sorter's stage on prewrites that do not fit in memory.
    SpilledPrewrites(SortCommand),
    /// The oldest live lock that holds the resolved ts back, if any does.
    Locked(Option<Lock>),
    /// A scan has ended. It gave only each key's newest version above `from`, up to `newest`, and
    /// it is complete only if garbage collection has not passed `from`.
    Scanned {
        from: Ts,
        newest: Ts,
    },
    /// A store sent a row below what had been resolved. The span is scanned again from `to`.
    Rewound {
        span: Span,
        to: Ts,
    },
}
