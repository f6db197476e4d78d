//! A process's membership of the cluster: its lease, and joining again when that is lost.

use std::sync::Arc;
use std::time::Duration;

use spanfeed_core::{Clock, Error, Fence, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::session::Session;
use crate::txn::{Identity, Txn};
use crate::view::NODE;
use crate::{Config, Metadata, Node, Runner, View, owner, processor};

/// A node stops writing this long before its lease can end. It allows for clocks that run at
/// different speeds, and for a write that has just passed the fence.
const FENCE_MARGIN: Duration = Duration::from_millis(500);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(500);
const REJOIN_PAUSE: Duration = Duration::from_secs(1);
/// Longer than a span takes to give up on a sink that is stuck.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Member {
    metadata: Metadata,
    config: Config,
    clock: Clock,
    views: watch::Sender<Arc<View>>,
    session: watch::Sender<Session>,
    drain: CancellationToken,
}

impl Member {
    /// Registers the node. It takes no span until [`Self::run`].
    pub async fn join(metadata: Metadata, config: Config) -> Result<Self> {
        let clock = metadata.etcd().pd().clock().await?;
        let views = watch::Sender::new(Arc::new(metadata.view().await?));
        let session = watch::Sender::new(Session::begin(&metadata, &config, &clock, &views).await?);
        Ok(Self { metadata, config, clock, views, session, drain: CancellationToken::new() })
    }

    /// It changes whenever the lease is lost.
    pub fn id(&self) -> String {
        self.session.borrow().identity.node.clone()
    }

    pub fn is_owner(&self) -> bool {
        let session = self.session.borrow();
        session.term().is_some() && session.fence.is_open()
    }

    pub fn has_lease(&self) -> bool {
        self.session.borrow().fence.is_open()
    }

    /// Hands over its spans, and takes no more for as long as the process runs.
    pub fn drain(&self) {
        self.drain.cancel();
    }

    pub fn is_drained(&self) -> bool {
        self.drain.is_cancelled()
    }

    /// As last heard, which may be a moment behind [`Metadata::view`].
    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    /// Returns after `leave`, once its spans and ownership are free for others to take.
    pub async fn run(&self, runner: Arc<dyn Runner>, leave: &CancellationToken) {
        let serve = async {
            loop {
                let session = self.session.borrow().clone();
                let lost = tokio::select! {
                    () = session.keep_alive() => true,
                    () = self.serve(&session, runner.clone(), leave) => false,
                };
                session.fence.set(Instant::now());
                if lost {
                    tracing::warn!(
                        "the lease is lost; spans are dropped, and this process joins as a new node"
                    );
                }
                // Others need not wait for the lease to run out.
                let _ =
                    timeout(self.config.lease, self.metadata.etcd().revoke(session.identity.lease))
                        .await;
                if leave.run_until_cancelled(self.rejoin(session.identity.lease)).await.is_none() {
                    return;
                }
            }
        };
        tokio::select! {
            never = self.metadata.follow(&self.views) => match never {},
            () = serve => {}
        }
    }

    async fn serve(&self, session: &Session, runner: Arc<dyn Runner>, leave: &CancellationToken) {
        let own = async {
            leave.run_until_cancelled(owner::campaign(session, &self.config)).await;
            if let Some(term) = session.term() {
                // Failing that, it goes with the lease.
                let _ = self.metadata.commit(&Txn::resign(term)).await;
            }
            sleep(LEAVE_TIMEOUT).await;
            tracing::warn!("leaving before every span has stopped");
        };
        tokio::select! {
            () = own => {}
            () = processor::run(session, runner, &self.drain, leave) => {}
        }
    }

    async fn rejoin(&self, old_lease: i64) {
        loop {
            // An outage of etcd renews every lease, so the old one may have outlived it.
            let begin = async {
                self.metadata.etcd().revoke(old_lease).await?;
                Session::begin(&self.metadata, &self.config, &self.clock, &self.views).await
            };
            match begin.await {
                Ok(session) => {
                    self.session.send_replace(session);
                    return;
                }
                Err(error) => tracing::warn!(%error, "cannot join the cluster"),
            }
            sleep(REJOIN_PAUSE).await;
        }
    }
}

impl Session {
    async fn begin(
        metadata: &Metadata,
        config: &Config,
        clock: &Clock,
        views: &watch::Sender<Arc<View>>,
    ) -> Result<Self> {
        let etcd = metadata.etcd();
        let node = new_uuid();
        let lease = etcd.grant(config.lease).await?;
        let record = Node {
            address: config.address.clone(),
            release: config.release.clone(),
            gc_ttl: Some(config.gc_ttl.as_secs()),
            zone: config.zone.clone(),
        };
        metadata.commit(&Txn::join(&node, &record, lease)).await?;
        let ended = || Error::unavailable("the lease ended as soon as it began");
        let joined = metadata.revision_of(NODE, &node).await?;
        if joined == 0 {
            return Err(ended());
        }
        let fence = Fence::until(etcd.keep_alive(lease).await?.ok_or_else(ended)? - FENCE_MARGIN);
        tracing::info!(id = node, "joined the cluster");
        Ok(Self {
            metadata: metadata.clone(),
            clock: clock.clone(),
            views: views.subscribe(),
            identity: Identity { node, lease, joined },
            fence,
        })
    }

    /// Returns when the lease has ended, or may have.
    async fn keep_alive(&self) {
        let renew = async {
            loop {
                match self.metadata.etcd().keep_alive(self.identity.lease).await {
                    Ok(Some(until)) => self.fence.set(until - FENCE_MARGIN),
                    Ok(None) => return,
                    Err(error) => tracing::warn!(%error, "cannot renew the lease"),
                }
                sleep(KEEP_ALIVE_INTERVAL).await;
            }
        };
        let expire = async {
            while self.fence.is_open() {
                sleep_until(self.fence.deadline()).await;
            }
        };
        tokio::select! {
            () = renew => {}
            () = expire => {}
            _ = self.view_where(|view| view.revision >= self.identity.joined && !view.is_alive(&self.identity.node)) => {}
        }
    }
}

/// A random one, as TiKV-CDC's ids are.
pub fn new_uuid() -> String {
    let bits = (fastrand::u128(..) & !(0xf << 76) & !(0x3 << 62)) | (0x4 << 76) | (0x2 << 62);
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
