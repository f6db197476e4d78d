//! How PD describes its members and the stores, over gRPC and HTTP alike.

use spanfeed_proto::{metapb, pdpb};

use crate::world::World;

impl World {
    pub(super) fn member(&self, index: usize) -> pdpb::Member {
        let scheme = if self.config.tls.is_some() { "https" } else { "http" };
        let urls = vec![format!("{scheme}://{}", self.pd.members[index].addr)];
        pdpb::Member {
            name: format!("pd-{index}"),
            member_id: self.cluster_id.rotate_left(32) ^ index as u64,
            peer_urls: urls.clone(),
            client_urls: urls,
            ..Default::default()
        }
    }

    pub(super) fn store_meta(&self, id: u64) -> Option<metapb::Store> {
        let address = self.stores.get(&id)?.node.addr.to_string();
        Some(metapb::Store {
            id,
            status_address: address.clone(),
            address,
            version: self.config.version.to_string(),
            node_state: metapb::NodeState::Serving.into(),
            ..Default::default()
        })
    }
}
