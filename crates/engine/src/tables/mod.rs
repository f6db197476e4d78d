//! What a feed of TiDB's tables adds to one of transactional keys.
//!
//! ```text
//! job tables ─▶ follower ─▶ course ─ wanted keys ─▶ source ─▶ sorter ─▶ weaver ─▶ [redo log] ─▶ turnstile ─▶ sink
//!                             └──────────────────── steps ───────────────┘
//! ```
//!
//! Every span follows all DDL by itself. The one with the feed's first key *leads*: it alone sends DDL.
//! A checkpoint at a DDL's ts means that the DDL is in the sink.

mod backlog;
mod copying;
mod course;
mod follower;
mod queued;
mod schema;
mod turnstile;
mod weaver;

use std::sync::Arc;

use spanfeed_core::Span;
use spanfeed_tidb::{Selection, keys};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::copying::Copying;
pub(crate) use self::course::Course;
pub use self::schema::load_catalog;
pub(crate) use self::schema::wait_for_snapshot;

/// Clones belong to the same run of a span.
#[derive(Clone, Debug)]
pub struct Tables {
    pub selection: Arc<Selection>,
    /// A DDL waits for the checkpoint to be stored.
    pub(crate) hurry: Arc<Notify>,
    /// The checkpoint will move no more.
    pub(crate) ended: CancellationToken,
}

impl Tables {
    pub fn new(selection: Arc<Selection>) -> Self {
        Self { selection, hurry: Arc::default(), ended: CancellationToken::new() }
    }
}

fn leads(span: &Span) -> bool {
    span.contains(&keys::ddl().start)
}
