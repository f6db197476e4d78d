//! A store's end of a feed stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::outbox::{Ending, Outbox};
use super::subscription::Subscription;
use crate::Version;

/// One open call of `EventFeed`.
pub struct Stream {
    pub store: u64,
    pub multiplexed: bool,
    /// From the first request.
    pub client: Option<Version>,
    /// By request id and region. Before 7.5 the request id is left out, as 0.
    pub subscriptions: BTreeMap<(u64, u64), Arc<Subscription>>,
    pub outbox: Outbox,
    pub silent: bool,
    pub end: oneshot::Sender<Ending>,
}
