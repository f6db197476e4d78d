//! The words that every other crate shares: keys, timestamps, spans, changes, progress and the
//! memory budget. Nothing here does I/O.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! Every key here is a *user key*: the bytes that an application wrote, without the keyspace
//! prefix and without TiKV's memcomparable encoding.

mod backoff;
mod budget;
mod change;
mod clock;
mod duration;
mod error;
mod excerpt;
mod fence;
mod filter;
mod frontier;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hasher;
pub mod identity;
pub mod key;
mod keyspace;
pub mod metrics;
mod pattern;
pub mod peer_pattern;
mod pins;
mod progress;
mod retry;
mod span;
mod stored;
pub mod suggest;
pub mod task;
pub mod text_file;
mod throttle;
mod ts;
mod uri;

pub use backoff::Backoff;
pub use budget::{Budget, Lease};
pub use change::{BatchBuilder, Change, ChangeRef, KEPT_BUFFER_BYTES_MAX, Op};
pub use clock::Clock;
pub use duration::parse_duration;
pub use error::{Error, ErrorKind, Result, causes};
pub use excerpt::{excerpt, shorten};
pub use fence::Fence;
pub use filter::{Filter, FilterConfig, OnMismatch};
pub use frontier::Frontier;
pub use hasher::KeyHasher;
pub use keyspace::{Keyspace, Mode};
pub use pattern::check_pattern_classes;
pub use pins::{MemoryPins, Pins};
pub use progress::Progress;
pub use retry::retry;
pub use span::Span;
pub use throttle::{Limit, Rate, Throttle};
pub use ts::Ts;
pub use uri::{MASK, Uri};
