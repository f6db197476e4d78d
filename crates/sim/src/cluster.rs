//! Starting and stopping.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::net::{self, Port};
use crate::world::{Shared, TICK, World};
use crate::{Config, pd, store};

/// A running cluster. Dropping it closes its sockets.
pub struct Cluster {
    pub(crate) world: Shared,
    _tasks: JoinSet<()>,
}

impl Cluster {
    /// Serves from the moment it returns, on the current Tokio runtime.
    pub async fn start(config: Config) -> io::Result<Self> {
        config.check()?;
        let tls = config.tls.as_ref().map(net::acceptor).transpose()?;
        let etcd = config.etcd.as_deref().map(pd::etcd_channel).transpose()?;
        let any_port = SocketAddr::new(config.addr.ip(), 0);
        let members = (0..config.pd_members)
            .map(|index| Port::open(if index == 0 { config.addr } else { any_port }));
        let members = members.collect::<io::Result<Vec<_>>>()?;
        let stores =
            (0..config.stores).map(|_| Port::open(any_port)).collect::<io::Result<Vec<_>>>()?;

        let world = Arc::new(Mutex::new(World::new(config, &members, &stores)));
        let mut tasks = JoinSet::new();
        for (member, port) in members.into_iter().enumerate() {
            tasks.spawn(port.serve(pd::router(&world, member, etcd.clone()), tls.clone()));
        }
        let store_ids: Vec<u64> = world.lock().stores.keys().copied().collect();
        for (id, port) in store_ids.into_iter().zip(stores) {
            tasks.spawn(port.serve(store::router(&world, id), tls.clone()));
        }
        tasks.spawn(keep_time(world.clone()));
        Ok(Self { world, _tasks: tasks })
    }

    /// Every member of PD. The first one starts as the leader.
    pub fn pd_addrs(&self) -> Vec<SocketAddr> {
        self.world.lock().pd.members.iter().map(|member| member.addr).collect()
    }

    /// [`Self::pd_addrs`] as `--pd` and `tikv://` take them: `host:port,host:port`.
    pub fn pd(&self) -> String {
        self.pd_addrs().iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }

    /// Differs between clusters, even with equal seeds.
    pub fn cluster_id(&self) -> u64 {
        self.world.lock().cluster_id
    }

    pub fn store_ids(&self) -> Vec<u64> {
        self.world.lock().stores.keys().copied().collect()
    }

    pub fn store_addr(&self, store: u64) -> SocketAddr {
        self.world.lock().store(store).node.addr
    }

    /// A fresh timestamp from PD. The next write is stamped up to [`Config::timestamp_lag`] below it.
    pub fn now(&self) -> u64 {
        self.world.lock().pd.clock.allocate(1)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.world.lock().shut_down();
    }
}

async fn keep_time(world: Shared) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        world.lock().tick();
    }
}
