//! When the scheduler splits a span.

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// A span of this many regions is cut, until its feed has a span for each node.
    pub split_regions: u64,
    /// A span with this many changes a second is cut when moving it cannot even out the load.
    pub hot_load: u64,
}
