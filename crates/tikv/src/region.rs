//! Regions, as one keyspace sees them.

use spanfeed_core::{Keyspace, Span};
use spanfeed_proto::{metapb, pdpb};

use crate::keys;

#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub id: u64,
    pub epoch: metapb::RegionEpoch,
    /// The user keys that it holds.
    pub span: Span,
    /// `None` while PD knows of none.
    pub leader: Option<Leader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub peer_id: u64,
    pub store_id: u64,
}

impl Leader {
    /// An unknown leader comes as an absent peer or as one that is all zeros.
    pub fn from_peer(peer: Option<metapb::Peer>) -> Option<Self> {
        let peer = peer.filter(|peer| peer.store_id != 0)?;
        Some(Self { peer_id: peer.id, store_id: peer.store_id })
    }
}

/// The leading regions that cover `span` from its start without a hole. PD leaves holes while it
/// learns of a split or a merge.
pub(crate) fn gapless(keyspace: Keyspace, span: &Span, listed: Vec<pdpb::Region>) -> Vec<Region> {
    let mut rest = Some(span.clone());
    let mut regions = Vec::with_capacity(listed.len());
    for (meta, leader) in listed.into_iter().filter_map(|one| Some((one.region?, one.leader))) {
        let Some(held) = keys::user_span(keyspace, &meta.start_key, &meta.end_key) else {
            continue;
        };
        let Some(wanted) = rest.filter(|rest| held.contains(&rest.start)) else { break };
        rest = wanted.after(&held);
        let epoch = meta.region_epoch.unwrap_or_default();
        regions.push(Region { id: meta.id, epoch, span: held, leader: Leader::from_peer(leader) });
    }
    regions
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(start: &'static str, listed: &[(&'static str, &'static str)]) -> String {
        let listed = listed.iter().map(|&(start, end)| pdpb::Region {
            region: Some(metapb::Region {
                start_key: start.into(),
                end_key: end.into(),
                ..Default::default()
            }),
            leader: Some(metapb::Peer::default()),
            ..Default::default()
        });
        let regions = gapless(Keyspace::V1, &Span::new(start, ""), listed.collect());
        assert!(regions.iter().all(|region| region.leader.is_none()));
        regions.iter().map(|region| region.span.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_answer_ends_at_the_first_hole() {
        assert_eq!(check("b", &[("a", "c"), ("c", "")]), "a..c c..");
        assert_eq!(check("b", &[("a", "c"), ("d", "")]), "a..c");
        assert_eq!(check("b", &[("c", "d"), ("d", "")]), "");
    }
}
