//! Three brokers in one KRaft cluster on loopback. The third is also the only controller.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::metadata::Metadata;
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use super::broker::{CLUSTER_ID, java};
use super::client::client;
use super::{Reader, Record};
use crate::folders::server_dir;
use crate::{Process, eventually, free_addr, until};

const CONTROLLER: i32 = 3;

pub struct BrokerCluster {
    /// By broker id.
    addrs: BTreeMap<i32, SocketAddr>,
    processes: BTreeMap<i32, Process>,
    dir: TempDir,
}

/// The brokers of one partition.
#[derive(Debug)]
pub struct Placement {
    pub leader: i32,
    pub replicas: Vec<i32>,
}

impl BrokerCluster {
    pub async fn start() -> Self {
        let addrs = BTreeMap::from([1, 2, 3].map(|id| (id, free_addr())));
        let mut trio = Self { addrs, processes: BTreeMap::new(), dir: server_dir() };
        let controller = free_addr();
        for id in [1, 2, 3] {
            trio.launch(id, controller);
        }
        until("three brokers", || async { trio.live_brokers().await.len() == 3 }).await;
        trio
    }

    /// It names every broker.
    pub fn uri(&self, topic: &str, query: &str) -> String {
        let hosts = Vec::from_iter(self.addrs.values().map(SocketAddr::to_string)).join(",");
        format!("kafka://{hosts}/{topic}?{query}")
    }

    /// `kill -9`.
    pub fn kill(&mut self, id: i32) {
        assert_ne!(id, CONTROLLER, "nothing could take the controller's place");
        self.processes.remove(&id).expect("the broker is dead").kill();
    }

    /// The brokers that the cluster lists. A dead one stays there until its session ends.
    pub async fn live_brokers(&self) -> Vec<i32> {
        self.metadata().await.brokers().iter().map(|broker| broker.id()).collect()
    }

    /// One for each partition, and none if there is no such topic.
    pub async fn placements(&self, topic: &str) -> Vec<Placement> {
        let metadata = self.metadata().await;
        let topics = metadata.topics().iter().filter(|it| it.name() == topic);
        let partitions = topics.flat_map(|topic| topic.partitions());
        partitions
            .map(|it| Placement { leader: it.leader(), replicas: it.replicas().into() })
            .collect()
    }

    /// All that a `read_committed` consumer can see now, by partition and offset.
    pub async fn read(&self, topic: &str) -> Vec<Record> {
        let addr = self.addrs[&CONTROLLER];
        let topic = topic.to_owned();
        spawn_blocking(move || Reader::new(addr, &topic).rest()).await.unwrap()
    }

    async fn metadata(&self) -> Metadata {
        let addr = self.addrs[&CONTROLLER];
        eventually("Kafka's metadata", || async {
            self.processes.values().for_each(Process::assert_running);
            let probe: BaseConsumer = client(addr, &[]);
            spawn_blocking(move || probe.fetch_metadata(None, Duration::from_secs(2)))
                .await
                .unwrap()
        })
        .await
    }

    fn launch(&mut self, id: i32, controller: SocketAddr) {
        let data = self.dir.path().join(id.to_string());
        fs::create_dir(&data).unwrap();
        // This is all that formatting must leave, and it saves starting Java three more times.
        let identity = format!("version=1\ncluster.id={CLUSTER_ID}\nnode.id={id}\n");
        fs::write(data.join("meta.properties"), identity).unwrap();
        let listener = format!("PLAINTEXT://{}", self.addrs[&id]);
        let (roles, listeners) = match id {
            CONTROLLER => ("broker,controller", format!("{listener},CONTROLLER://{controller}")),
            _ => ("broker", listener.clone()),
        };
        // With three partitions of the transaction log, each broker is a coordinator.
        let properties = format!(
            "process.roles={roles}
            node.id={id}
            controller.quorum.voters={CONTROLLER}@{controller}
            controller.listener.names=CONTROLLER
            listeners={listeners}
            advertised.listeners={listener}
            log.dirs={}
            offsets.topic.num.partitions=1
            transaction.state.log.num.partitions=3
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=6000
            initial.broker.registration.timeout.ms=120000
            log.cleaner.enable=false
            log.index.size.max.bytes=262144
            num.network.threads=1
            num.io.threads=2
            ",
            data.display()
        );
        let file = self.dir.path().join(format!("{id}.properties"));
        fs::write(&file, properties).unwrap();
        self.processes.insert(id, Process::spawn(java("kafka.Kafka").arg(file)));
    }
}
