//! The feed that a sink is checked for.

use bytesize::ByteSize;
use spanfeed_core::{Filter, Span};

use super::report::Report;
use crate::destination::SourceCluster;
use crate::writer::Delivery;

/// TiKV's default for `raftstore.raft-entry-max-size`.
const WRITE_LIMIT_USUAL: ByteSize = ByteSize::mib(8);

pub struct FeedInfo<'a> {
    pub span: &'a Span,
    pub filter: &'a Filter,
    pub delivery: Delivery,
    /// It copies, and has not been told what to do with what the target holds.
    pub needs_empty: bool,
    /// `None` if the source has failed its checks.
    pub source: Option<&'a dyn SourceCluster>,
    /// The largest write that the source takes, if it tells.
    pub source_write_limit: Option<ByteSize>,
}

impl FeedInfo<'_> {
    /// Reports whether every change fits the target's `limit`, if it grows `growth` times on its way.
    pub fn check_size(&self, report: &Report, limit: ByteSize, growth: u64, next: &str) {
        let largest = self.source_write_limit.unwrap_or(WRITE_LIMIT_USUAL);
        if limit.0 >= largest.0.saturating_mul(growth) {
            return report.pass("sink size limit", limit);
        }
        let found = format!(
            "{limit}, but the source takes writes of {largest}; a change that does not fit stops the feed"
        );
        report.warn("sink size limit", found, next);
    }
}
