//! Starting the cluster, keeping its time, and stopping it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use crate::net::{self, Door, Port};
use crate::world::{Shared, World};
use crate::{Compression, Config, StreamEnd, pd, rpc, store};

const TICK: Duration = Duration::from_millis(20);

/// A running cluster. Dropping it closes its sockets.
pub struct Cluster {
    pub(crate) world: Shared,
    doors: Vec<Door>,
    _tasks: JoinSet<()>,
}

impl Cluster {
    /// Serves from the moment it returns, on the current Tokio runtime.
    pub async fn start(config: Config) -> io::Result<Self> {
        config.check()?;
        let tls = config.tls.as_ref().map(net::acceptor).transpose()?;
        let etcd = config.etcd.as_deref().map(pd::etcd_channel).transpose()?;
        let at = |port| SocketAddr::new(config.addr.ip(), port);
        let port = |index: usize| match index {
            _ if !config.sockets => Ok(Port::without_socket(at(config.addr.port() + index as u16))),
            0 => Port::open(config.addr),
            _ => Port::open(at(0)),
        };
        let mut members =
            (0..config.pd_members + config.stores).map(port).collect::<io::Result<Vec<_>>>()?;
        let stores = members.split_off(config.pd_members);

        let compression = config.compression;
        let mut world = World::new(config, &members, &stores);
        world.set_chaos(world.config.chaos);
        let world = Arc::new(Mutex::new(world));
        let store_ids: Vec<u64> = world.lock().stores.keys().copied().collect();
        let routers = (0..members.len())
            .map(|member| pd::router(&world, member, etcd.clone()))
            .map(|router| rpc::with_compression(router, Compression::None))
            .chain(
                store_ids
                    .into_iter()
                    .map(|id| rpc::with_compression(store::router(&world, id), compression)),
            );
        let mut tasks = JoinSet::new();
        let mut doors = Vec::new();
        for (port, router) in members.into_iter().chain(stores).zip(routers) {
            let door = port.door(router, tls.clone());
            tasks.spawn(port.serve(door.clone()));
            doors.push(door);
        }
        tasks.spawn(keep_time(world.clone()));
        Ok(Self { world, doors, _tasks: tasks })
    }

    /// Hands a connection to the server at `addr`. False if none runs there.
    pub fn admit(
        &self,
        addr: SocketAddr,
        connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> bool {
        self.doors.iter().find(|door| door.addr == addr).is_some_and(|door| door.admit(connection))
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

impl World {
    fn tick(&mut self) {
        let now = Instant::now();
        self.pd.hold_election(now, self.config.election);
        for store in self.stores.keys().copied().collect::<Vec<_>>() {
            self.tick_store(store, now);
        }
        self.deliver_reports(now);
        self.apply_late_writes(|late| late.due <= now);
        self.tick_chaos(now);
    }

    fn shut_down(&mut self) {
        self.pd.members.iter_mut().for_each(|member| member.kill(Duration::ZERO));
        for store in self.stores.keys().copied().collect::<Vec<_>>() {
            self.store(store).node.kill(Duration::ZERO);
            self.end_streams(store, StreamEnd::Error);
        }
        self.regions
            .iter()
            .flat_map(|region| &region.subscriptions)
            .for_each(|subscription| subscription.stop());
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
