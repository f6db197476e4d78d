//! What the tasks of a node share for as long as it has one lease.

use std::sync::Arc;

use spanfeed_core::{Clock, Fence};
use tokio::sync::watch;

use crate::txn::Identity;
use crate::{Metadata, View};

/// The life of one node id.
#[derive(Clone)]
pub(crate) struct Session {
    pub metadata: Metadata,
    pub clock: Clock,
    pub views: watch::Receiver<Arc<View>>,
    pub identity: Identity,
    pub fence: Fence,
}

impl Session {
    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    pub async fn view_where(&self, holds: impl Fn(&View) -> bool) -> Arc<View> {
        let mut views = self.views.clone();
        views.wait_for(|view| holds(view)).await.expect("the member outlives its sessions").clone()
    }

    /// The revision of the owner's key, if this node is the owner.
    pub fn term(&self) -> Option<i64> {
        self.view()
            .owner
            .as_ref()
            .filter(|owner| owner.value.node == self.identity.node)
            .map(|owner| owner.revision)
    }
}
