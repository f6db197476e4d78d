//! A cluster for one test: the simulator, or real servers when `SPANFEED_TEST_BIN` names their folder.

mod options;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use futures::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use spanfeed_proto::metapb::PeerRole;
use spanfeed_sim as sim;

pub use self::options::Options;
use crate::real::{self, Servers};
use crate::{Api, Certs, Client, Pd, Process, Signal, TxnClient, eventually, http, until};

/// Dropping it stops the servers, and fails the test if the simulator saw anything that would harm a real store.
pub struct Cluster {
    backend: Backend,
    pd: Pd,
    members: Vec<String>,
    tls: Option<Certs>,
    api: Api,
    client: Client,
    txn: TxnClient,
    is_txn: bool,
}

enum Backend {
    Simulated(sim::Cluster),
    Real(Mutex<Servers>),
}

impl Cluster {
    /// Returns once the cluster serves, with every region on all of its (up to three) stores.
    pub async fn start(options: Options) -> Self {
        let Some(programs) = std::env::var_os("SPANFEED_TEST_BIN") else {
            let defaults = sim::Config::default();
            let config = sim::Config {
                pd_members: options.pd_members,
                stores: options.stores,
                api_version: options.api,
                transactional: options.txn,
                keyspaces: options.keyspaces.iter().map(ToString::to_string).collect(),
                tls: options.tls.as_ref().map(Certs::pems).map(|[ca, cert, key]| sim::Tls {
                    ca,
                    cert,
                    key,
                }),
                etcd: options.etcd,
                resolved_interval: options.resolved_interval.unwrap_or(defaults.resolved_interval),
                compression: options.compression,
                ..defaults
            };
            return Self::simulate(config, options.tls).await;
        };
        let servers = Servers::start(Path::new(&programs), options.clone()).await;
        let members = servers.members.iter().map(|member| member.addr.to_string()).collect();
        let replicas = servers.stores.len().min(3);
        let cluster = Self::new(
            Backend::Real(Mutex::new(servers)),
            members,
            options.tls,
            options.api,
            options.txn,
        );
        until("every store to hold a replica", || async {
            let (region, _) = cluster.pd.region(&cluster.region_key(b"")).await;
            region.peers.iter().filter(|peer| peer.role() == PeerRole::Voter).count() == replicas
        })
        .await;
        if options.txn {
            cluster.txn.get("ready?").await;
        } else {
            cluster.client.get("ready?").await;
        }
        cluster
    }

    /// Always the simulator, for what only it can stage.
    pub async fn simulated(config: sim::Config) -> Self {
        Self::simulate(config, None).await
    }

    /// # Panics
    /// On real servers.
    pub fn sim(&self) -> &sim::Cluster {
        match &self.backend {
            Backend::Simulated(cluster) => cluster,
            Backend::Real(_) => {
                panic!("a test that steers the simulator must start it with Cluster::simulated")
            }
        }
    }

    pub fn pd(&self) -> &Pd {
        &self.pd
    }

    /// A fresh timestamp. Every write acknowledged so far lies below it.
    pub async fn now(&self) -> u64 {
        self.pd.now().await
    }

    /// A client of the keyspace `DEFAULT`.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The same for its transactional keys.
    pub fn txn(&self) -> &TxnClient {
        &self.txn
    }

    pub async fn keyspace(&self, name: &str) -> Client {
        Client::new(self.pd.clone(), self.api, self.pd.keyspace_id(name).await)
    }

    /// PD's members, as `host:port,host:port`.
    pub fn addrs(&self) -> String {
        self.members.join(",")
    }

    /// The flags that name this cluster as a source.
    pub fn flags(&self) -> Vec<String> {
        let tls = self.tls.iter().flat_map(Certs::flags).map(str::to_owned);
        ["--pd".to_owned(), self.addrs()].into_iter().chain(tls).collect()
    }

    /// The URI that names this cluster as a target.
    pub fn uri(&self) -> String {
        self.uri_with("")
    }

    /// The same with further parameters, such as `keyspace=a&for-cas=true`.
    pub fn uri_with(&self, query: &str) -> String {
        let tls = self.tls.as_ref().map(Certs::query).unwrap_or_default();
        let query = [query, &tls].join("&");
        format!("tikv://{}/?{}", self.addrs(), query.trim_matches('&'))
            .trim_end_matches('?')
            .to_owned()
    }

    /// Every service safepoint by its id, without the collector's own.
    pub async fn gc_holds(&self) -> BTreeMap<String, u64> {
        let ask =
            || async { self.request(Method::GET, "gc/safepoint").await.send().await?.json().await };
        let answer: Value = eventually("the service safepoints", ask).await;
        let hold = |entry: &Value| {
            (entry["service_id"].as_str().unwrap().into(), entry["safe_point"].as_u64().unwrap())
        };
        let entries = answer["service_gc_safe_points"].as_array().into_iter().flatten();
        entries.filter(|entry| entry["service_id"] != "gc_worker").map(hold).collect()
    }

    /// [`Pd::collect_garbage`], and then a compaction on each store that answers, without which a real one removes
    /// nothing. It hears of a safepoint up to 10 s late, so only a later call may have an effect.
    pub async fn collect_garbage(&self, ts: u64) -> u64 {
        let safepoint = self.pd.collect_garbage(ts).await;
        if let Backend::Real(_) = self.backend {
            let stores = self.pd.stores().await;
            let family = if self.is_txn { "write" } else { "default" };
            join_all(
                stores.iter().map(|store| real::compact(self.pd.channel(&store.address), family)),
            )
            .await;
        }
        safepoint
    }

    /// A request to the HTTP API of PD's leader.
    async fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let (scheme, client) = match &self.tls {
            Some(certs) => ("https", certs.http()),
            None => ("http", http().clone()),
        };
        client.request(method, format!("{scheme}://{}/pd/api/v1/{path}", self.pd.leader().await))
    }

    async fn simulate(config: sim::Config, tls: Option<Certs>) -> Self {
        let api = config.api_version;
        let is_txn = config.transactional;
        let cluster = sim::Cluster::start(config).await.unwrap();
        let members = cluster.pd_addrs().iter().map(ToString::to_string).collect();
        Self::new(Backend::Simulated(cluster), members, tls, api, is_txn)
    }

    fn new(
        backend: Backend,
        members: Vec<String>,
        tls: Option<Certs>,
        api: Api,
        is_txn: bool,
    ) -> Self {
        let pd = Pd::new(members.clone(), tls.clone());
        let client = Client::new(pd.clone(), api, 0);
        let txn = TxnClient::new(pd.clone(), api, 0);
        Self { backend, client, txn, is_txn, pd, members, tls, api }
    }

    fn region_key(&self, key: &[u8]) -> Vec<u8> {
        if self.is_txn { self.txn.region_key(key) } else { self.client.region_key(key) }
    }
}

/// Regions, through PD's HTTP API. Keys are user keys of `DEFAULT`. Each method returns once PD shows its effect.
impl Cluster {
    /// Makes `key` the start of a region.
    pub async fn split(&self, key: impl AsRef<[u8]>) {
        let key = self.region_key(key.as_ref());
        self.operate("a split", || async {
            let (region, _) = self.pd.region(&key).await;
            let keys = [hex::encode(&key)];
            let split = json!({"name": "split-region", "region_id": region.id, "policy": "usekey", "keys": keys});
            (region.start_key != key).then_some(split)
        })
        .await;
    }

    /// Merges the region of `key` into the neighbouring region of `into`.
    pub async fn merge(&self, key: impl AsRef<[u8]>, into: impl AsRef<[u8]>) {
        let [key, into] = [key.as_ref(), into.as_ref()].map(|key| self.region_key(key));
        self.operate("a merge", || async {
let source = self.pd.region(&key).await.0.id;
let target = self.pd.region(&into).await.0.id;
            let merge = json!({"name": "merge-region", "source_region_id": source, "target_region_id": target});
            (source != target).then_some(merge)
        })
        .await;
    }

    /// Moves the leader of the region of `key` to its next peer, or to a later one if PD refuses that.
    pub async fn move_leader(&self, key: impl AsRef<[u8]>) {
        let key = self.region_key(key.as_ref());
        let (region, old) = self.pd.region(&key).await;
        assert!(region.peers.len() > 1, "a leader needs a second store to move to");
        let stores = region.peers.iter().map(|peer| peer.store_id).cycle();
        let others = stores.skip_while(|&it| it != old.store_id).filter(|&it| it != old.store_id);
        let others = Mutex::new(others);
        self.operate("a leader to move", || async {
            let (region, leader) = self.pd.region(&key).await;
            let next = others.lock().unwrap().next();
            let transfer =
                json!({"name": "transfer-leader", "region_id": region.id, "to_store_id": next});
            (leader.store_id == old.store_id).then_some(transfer)
        })
        .await;
    }

    /// The id of the store that leads the region of `key`.
    pub async fn leader_of(&self, key: impl AsRef<[u8]>) -> u64 {
        self.pd.region(&self.region_key(key.as_ref())).await.1.store_id
    }

    /// Posts what `operator` returns until it returns nothing. PD refuses an operator while another one
    /// runs on the region, and drops one whose region has changed.
    async fn operate<F: Future<Output = Option<Value>>>(
        &self,
        what: &str,
        operator: impl Fn() -> F,
    ) {
        eventually(what, || async {
            let Some(operator) = operator().await else { return Ok(()) };
            let request = self.request(Method::POST, "operators").await.json(&operator);
            let answer = request.send().await.map_err(|error| error.to_string())?;
            Err(format!("{operator}: {:?}", answer.text().await))
        })
        .await;
    }
}

/// Faults of whole servers. A frozen server keeps its connections open and answers nothing.
impl Cluster {
    pub async fn kill_store(&self, store: u64) {
        self.on_store(store, sim::Cluster::kill_store, |server| server.process.kill()).await;
    }

    pub async fn restart_store(&self, store: u64) {
        self.on_store(store, sim::Cluster::restart_store, |server| server.restart()).await;
    }

    pub async fn freeze_store(&self, store: u64) {
        self.on_store(store, sim::Cluster::freeze_store, |server| {
            server.process.signal(Signal::STOP)
        })
        .await;
    }

    pub async fn thaw_store(&self, store: u64) {
        self.on_store(store, sim::Cluster::thaw_store, |server| {
            server.process.signal(Signal::CONT)
        })
        .await;
    }

    pub async fn kill_pd_leader(&self) {
        self.on_pd_leader(sim::Cluster::kill_pd_leader, Process::kill).await;
    }

    pub async fn freeze_pd_leader(&self) {
        self.on_pd_leader(sim::Cluster::freeze_pd_leader, |it| it.signal(Signal::STOP)).await;
    }

    /// Brings back every killed or frozen member.
    pub fn restore_pd(&self) {
        match &self.backend {
            Backend::Simulated(cluster) => cluster.restore_pd(),
            Backend::Real(servers) => {
                servers.lock().unwrap().members.iter_mut().for_each(real::Server::revive);
            }
        }
    }

    async fn on_store(
        &self,
        store: u64,
        simulated: fn(&sim::Cluster, u64),
        real: fn(&mut real::Server),
    ) {
        match &self.backend {
            Backend::Simulated(cluster) => simulated(cluster, store),
            Backend::Real(servers) => {
                let addr = self
                    .pd
                    .stores()
                    .await
                    .into_iter()
                    .find(|known| known.id == store)
                    .unwrap()
                    .address;
                real(
                    servers
                        .lock()
                        .unwrap()
                        .stores
                        .iter_mut()
                        .find(|server| server.addr.to_string() == addr)
                        .unwrap(),
                );
            }
        }
    }

    async fn on_pd_leader(&self, simulated: fn(&sim::Cluster), real: fn(&Process)) {
        let addr = self.pd.leader().await;
        match &self.backend {
            Backend::Simulated(cluster) => simulated(cluster),
            Backend::Real(servers) => {
                let members = &servers.lock().unwrap().members;
                real(
                    &members.iter().find(|member| member.addr.to_string() == addr).unwrap().process,
                );
            }
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Backend::Simulated(cluster) = &self.backend
            && !std::thread::panicking()
        {
            assert_eq!(cluster.violations(), [""; 0], "a real store would have been harmed");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::key;
    use crate::{Contents, Workload};

    /// Tells a fault of the servers or of this crate from one of the product.
    #[tokio::test]
    async fn a_cluster_keeps_what_it_acknowledged_through_every_operation() {
        let cluster =
            Cluster::start(Options { stores: 3, keyspaces: vec!["a"], ..Options::default() }).await;
        cluster.keyspace("a").await.put("elsewhere", "1").await;
        let workload = Workload::start(cluster.client(), 1);
        cluster.split(key(60)).await;
        cluster.split(key(120)).await;
        cluster.move_leader(key(60)).await;
        cluster.merge(key(0), key(60)).await;
        let store = cluster.leader_of(key(0)).await;
        cluster.kill_store(store).await;
        workload.advance(40).await;
        cluster.restart_store(store).await;
        workload.stop().await.assert_same(&Contents::read(cluster.client()).await);
        assert!(cluster.gc_holds().await.is_empty());
    }
}
