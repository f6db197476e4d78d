//! How pieces, streams and regions refer to one another.

use spanfeed_proto::metapb::RegionEpoch;

pub(crate) type PieceId = usize;

/// Never reused, so that the end of an old stream cannot be taken for that of its replacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId(pub u64);

/// A region, and the store that leads it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RegionLocation {
    pub region_id: u64,
    pub epoch: RegionEpoch,
    pub store_id: u64,
}
