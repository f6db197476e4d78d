//! The machines and servers of a trial.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use spanfeed_sim::{Cluster, Etcd};
use spanfeed_tikv::Network;

use crate::bucket;
use crate::net::{self, Service};
use crate::node::Node;
use crate::operator::Operator;
use crate::plan::Plan;
use crate::process::{Process, SERVERS};
use crate::table_target::{MemoryConnector, TableTarget};

pub struct World {
    pub plan: Plan,
    pub rng: Rng,
    pub source: Cluster,
    /// Of keys.
    pub target: Cluster,
    pub table_target: TableTarget,
    pub etcd: Etcd,
    pub nodes: Vec<Node>,
    pub operator: Operator,
    /// A collector has ignored the hold, so until a resync a scan may leave gaps in transactions.
    pub may_have_gaps: bool,
    /// The faults that struck, and the rarer paths that the product took.
    pub seen: BTreeSet<String>,
    pub servers: Process,
}

impl World {
    pub fn new(seed: u64, scratch: &Path) -> Self {
        let servers = Process::new(SERVERS, 1000);
        let (plan, mut rng) = Plan::of_seed(seed);
        Network::simulate(net::dial);
        bucket::serve(servers.runtime.handle().clone());
        let [source, target] = [Service::Source, Service::Target].map(|service| {
            servers.run(Cluster::start(plan.cluster(service, &mut rng))).expect("the plan is sound")
        });
        let table_target = TableTarget::default();
        let connector = MemoryConnector { target: table_target.clone(), sink: plan.table_sink };
        let connectors = spanfeed_feed::connectors().with(Arc::new(connector));
        let new_node =
            |host: usize| Node::new(host, scratch.join(host.to_string()), connectors.clone());
        Self {
            nodes: (0..plan.nodes).map(new_node).collect(),
            plan,
            rng,
            source,
            target,
            table_target,
            etcd: servers.run(async { Etcd::without_socket(Service::Etcd.addr()) }),
            operator: Operator::new(connectors),
            may_have_gaps: false,
            seen: BTreeSet::new(),
            servers,
        }
    }

    /// Runs every process up to the present.
    pub fn step(&mut self) {
        for node in &mut self.nodes {
            node.step(&self.plan, &mut self.rng);
        }
        self.operator.process.step();
        net::accept(|addr, connection| match Service::at(addr) {
            Service::Source => self.source.admit(addr, connection),
            Service::Target => self.target.admit(addr, connection),
            _ => self.etcd.admit(connection),
        });
        net::deliver();
        self.servers.step();
        net::deliver();
    }

    pub fn note_seen(&mut self, what: &str) {
        self.seen.insert(what.into());
    }
}
