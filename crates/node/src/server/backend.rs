//! A node, as its routes see it.

use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use spanfeed_api::console::model::{Board, Explanation};
use spanfeed_api::model::{Status, WatchRequest};
use spanfeed_api::{Backend, Command, Failure, Overview, WatchStream};
use spanfeed_cluster::Member;
use spanfeed_core::Clock;

use super::watchers::Watchers;
use crate::admin::{Admin, History, Plan, Result};
use crate::version;

pub struct NodeBackend {
    admin: Admin,
    member: Arc<Member>,
    cluster_id: String,
    address: String,
    watchers: Watchers,
    history: History,
}

impl NodeBackend {
    pub fn new(
        admin: Admin,
        member: Arc<Member>,
        cluster_id: String,
        address: String,
        watchers: Watchers,
    ) -> Self {
        Self { admin, member, cluster_id, address, watchers, history: History::default() }
    }

    pub async fn keep_history(&self, clock: Clock) -> Infallible {
        self.history.follow(&self.member, clock).await
    }

    async fn carry_out(&self, command: Command) -> Result<()> {
        let admin = &self.admin;
        match command {
            Command::Create(request) => {
                self.commit(admin.plan_create(&request).await?, request.no_check).await
            }
            Command::Probe(request) => admin.probe(&admin.plan_create(&request).await?).await,
            Command::Update(id, request) => {
                let plan = admin.plan_update(&id, &request).await?;
                let plan = plan.ok_or_else(Failure::unchanged)?;
                self.commit(plan, request.no_check).await.map_err(Failure::of_update)
            }
            Command::ProbeUpdate(id, request) => match admin.plan_update(&id, &request).await? {
                Some(plan) => admin.probe(&plan).await.map_err(Failure::of_update),
                None => Ok(()),
            },
            Command::Validate(request) => admin.plan_create(&request).await.map(drop),
            Command::ValidateUpdate(id, request) => {
                let plan = admin.plan_update(&id, &request).await?;
                plan.map_or(Ok(()), |plan| plan.refuse_gap())
            }
            Command::Pause(id) => admin.pause(&id).await,
            Command::Resume(id, request) => admin.resume(&id, &request).await,
            Command::Remove(id) => admin.remove(&id).await,
            Command::Resync(id, request) => admin.resync(&id, &request).await,
            Command::Move { feed, span, node } => admin.move_span(&feed, span, &node).await,
            Command::Rebalance(id) => admin.rebalance(&id).await,
            Command::Resign => {
                admin.metadata.resign().await?.then_some(()).ok_or_else(Failure::no_owner)
            }
            Command::Drain => {
                self.member.drain();
                Ok(())
            }
            Command::ReleaseHolds => Ok(admin.metadata.release_holds().await?),
            Command::ResolveLocks { region, up_to } => admin.resolve_locks(region, up_to).await,
        }
    }

    async fn commit(&self, plan: Plan, no_check: bool) -> Result<()> {
        if plan.needs_probe() || (plan.wants_probe() && !no_check) {
            self.admin.probe(&plan).await?;
        }
        self.admin.store(&plan).await
    }
}

impl Backend for NodeBackend {
    fn status(&self) -> Status {
        Status {
            version: version::RELEASE.into(),
            git_hash: version::GIT_HASH.into(),
            id: self.member.id(),
            pid: std::process::id(),
            is_owner: self.member.is_owner(),
        }
    }

    fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    fn is_drained(&self) -> bool {
        self.member.is_drained()
    }

    fn address(&self) -> &str {
        &self.address
    }

    fn owner_address(&self) -> BoxFuture<'_, Result<Option<String>>> {
        async {
            let view = self.admin.metadata.view().await?;
            Ok(view.owner().and_then(|id| view.node(id)).map(|node| node.address.clone()))
        }
        .boxed()
    }

    fn overview(&self) -> BoxFuture<'_, Result<Overview>> {
        async { Ok(self.admin.overview(&self.admin.metadata.view().await?).await) }.boxed()
    }

    fn board(&self, after_ms: u64) -> BoxFuture<'_, Result<Board>> {
        self.admin.board(&self.history, after_ms).boxed()
    }

    fn explain(&self, feed: String) -> BoxFuture<'_, Result<Explanation>> {
        async move { self.admin.explain(&feed).await }.boxed()
    }

    fn now(&self) -> BoxFuture<'_, Result<spanfeed_core::Ts>> {
        async { Ok(self.admin.pd().now().await?) }.boxed()
    }

    fn metadata(&self) -> BoxFuture<'_, Result<Vec<(String, String)>>> {
        self.admin.stored().boxed()
    }

    fn execute(&self, command: Command) -> BoxFuture<'_, Result<()>> {
        self.carry_out(command).boxed()
    }

    fn watch(&self, request: WatchRequest) -> BoxFuture<'_, Result<WatchStream>> {
        self.watchers.open(self.admin.pd().clone(), request).boxed()
    }
}
