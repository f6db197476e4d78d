//! One broker in KRaft mode on loopback, from the jars that `scripts/install-kafka` fetches.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::client::{PASSWORD, USER, client};
use super::{Kdc, REALM, Reader, Record, kdc};
use crate::folders::server_dir;
use crate::{Certs, DEADLINE, Process, eventually, free_addr, until};

pub(super) const CLUSTER_ID: &str = "c3BhbmZlZWQtdGVzdHMtMQ";
/// How many tests can have a proxy before one broker at once.
const PROXIES: usize = 4;

/// Where clients of a proxy's listener are told to go, and where it really is. A proxy holds the lock.
pub(super) type ProxiedListener = Arc<Mutex<(SocketAddr, SocketAddr)>>;

pub struct Broker {
    /// Plain text, with no authentication.
    pub addr: SocketAddr,
    /// TLS, which demands a client certificate from `certs`.
    pub tls: SocketAddr,
    /// PLAIN, SCRAM, and OAUTHBEARER with unsigned tokens.
    pub sasl: SocketAddr,
    /// The same over TLS, without a client certificate.
    pub sasl_tls: SocketAddr,
    /// As `sasl`, but here the broker calls itself `127.1`. That is 127.0.0.1 to the resolver, and to
    /// spanfeed it is the name of another machine.
    pub aliased: SocketAddr,
    pub certs: Certs,
    pub(super) proxied: [ProxiedListener; PROXIES],
    /// The same with a PLAIN login.
    pub(super) proxied_sasl: [ProxiedListener; 1],
    process: Option<Process>,
    dir: PathBuf,
    /// Removes `dir` when its input closes. The shared broker is never dropped.
    janitor: Child,
}

impl Broker {
    /// The one broker of this process, which ends with it.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceLock<Broker> = OnceLock::new();
        spawn_blocking(|| SHARED.get_or_init(|| Self::launch(None))).await.unwrap()
    }

    /// A broker of the caller's own.
    pub async fn start() -> Self {
        spawn_blocking(|| Self::launch(None)).await.unwrap()
    }

    /// One whose `sasl` listener takes Kerberos logins and no others.
    pub async fn in_realm(kdc: &Kdc) -> Self {
        let files = (kdc.config(), kdc.broker_keytab());
        spawn_blocking(|| Self::launch(Some(files))).await.unwrap()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// # Panics
    /// If it has been killed.
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the broker is dead")
    }

    pub async fn restart(&mut self) {
        self.kill();
        let dir = self.dir.clone();
        let addr = self.addr;
        self.process = Some(spawn_blocking(move || serve(&dir, addr)).await.unwrap());
    }

    /// A name that no other topic of this process has.
    pub fn topic(&self, stem: &str) -> String {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        format!("{stem}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn uri(&self, topic: &str, query: &str) -> String {
        format!("kafka://{}/{topic}?{query}", self.addr)
    }

    pub async fn create_topic(&self, topic: &str, partitions: i32, configs: &[(&str, &str)]) {
        let new = NewTopic {
            config: configs.to_vec(),
            ..NewTopic::new(topic, partitions, TopicReplication::Fixed(1))
        };
        self.admin().create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        eventually("the topic to appear", || async {
            self.partitions(topic).await.ok_or("absent")
        })
        .await;
    }

    /// Brings a topic to `count` partitions.
    pub async fn add_partitions(&self, topic: &str, count: usize) {
        let (new, options) = (NewPartitions::new(topic, count), AdminOptions::new());
        self.admin().create_partitions([&new], &options).await.unwrap().remove(0).unwrap();
        until("the partitions", || async { self.partitions(topic).await == Some(count) }).await;
    }

    pub async fn delete_topic(&self, topic: &str) {
        self.admin()
            .delete_topics(&[topic], &AdminOptions::new())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
        until("the topic to go", || async { self.partitions(topic).await.is_none() }).await;
    }

    /// Forgets the offsets of a group that has no member, as `offsets.retention.minutes` does.
    pub async fn expire_offsets(&self, group: &str) {
        self.admin()
            .delete_groups(&[group], &AdminOptions::new())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
    }

    pub async fn topic_config(&self, topic: &str, name: &str) -> String {
        let admin = self.admin();
        let topic = ResourceSpecifier::Topic(topic);
        let configs =
            admin.describe_configs([&topic], &AdminOptions::new()).await.unwrap().remove(0);
        configs.unwrap().get(name).unwrap().value.clone().unwrap()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        client(self.addr, &[])
    }

    /// `None` if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Option<usize> {
        let consumer = client::<BaseConsumer>(self.addr, &[]);
        let topic = topic.to_owned();
        let count = move || {
            consumer.fetch_metadata(Some(&topic), DEADLINE).unwrap().topics()[0].partitions().len()
        };
        Some(spawn_blocking(count).await.unwrap()).filter(|&count| count > 0)
    }

    /// Writes the records in order, each to its partition.
    pub async fn write(&self, topic: &str, records: &[Record]) {
        let producer: FutureProducer = client(self.addr, &[("enable.idempotence", "true")]);
        let send = |record: &Record| {
            let key = record.key.as_ref();
            let payload = record.value.as_ref();
            let mut headers = OwnedHeaders::new();
            for (key, value) in &record.headers {
                headers = headers.insert(Header { key, value: Some(value) });
            }
            let record = FutureRecord {
                key,
                payload,
                headers: Some(headers),
                ..FutureRecord::to(topic).partition(record.partition)
            };
            producer.send_result(record).unwrap()
        };
        for delivery in Vec::from_iter(records.iter().map(send)) {
            delivery.await.unwrap().unwrap();
        }
    }

    /// All that a `read_committed` consumer can see now, by partition and offset.
    pub async fn read(&self, topic: &str) -> Vec<Record> {
        let addr = self.addr;
        let topic = topic.to_owned();
        spawn_blocking(move || Reader::new(addr, &topic).rest()).await.unwrap()
    }

    /// The sum of a group's committed offsets.
    pub async fn committed(&self, group: &str, topic: &str) -> i64 {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, self.partitions(topic).await.unwrap() as i32 - 1);
        let consumer: BaseConsumer = client(self.addr, &[("group.id", group)]);
        let sum = move || {
            let offset = |offset| if let Offset::Offset(offset) = offset { offset } else { 0 };
            let committed = consumer.committed_offsets(list, DEADLINE).unwrap();
            committed.elements().iter().map(|each| offset(each.offset())).sum()
        };
        spawn_blocking(sum).await.unwrap()
    }

    /// Deletes the first partition's records below `offset`, as retention does.
    pub async fn delete_records(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        self.admin().delete_records(&list, &AdminOptions::new()).await.unwrap().elements()[0]
            .error()
            .unwrap();
    }

    /// The compression of each batch in a partition's first segment, as Kafka numbers them.
    pub fn codecs(&self, topic: &str, partition: i32) -> Vec<u8> {
        let log =
            fs::read(self.dir.join(format!("data/{topic}-{partition}/{:020}.log", 0))).unwrap();
        let next = |&start: &usize| {
            let length = u32::from_be_bytes(log[start + 8..start + 12].try_into().unwrap());
            Some(start + 12 + length as usize).filter(|&next| next < log.len())
        };
        std::iter::successors(Some(0), next).map(|start| log[start + 22] & 7).collect()
    }

    /// `kerberos` is the realm's `krb5.conf`, and the broker's keytab.
    fn launch(kerberos: Option<(PathBuf, PathBuf)>) -> Self {
        let dir = server_dir().keep();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", "trap '' INT; read _; sleep 1; rm -rf \"$0\""]).arg(&dir);
        let janitor = janitor
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let [addr, tls, sasl, sasl_tls, aliased, controller] = [(); 6].map(|()| free_addr());
        let alias = format!("127.1:{}", aliased.port());
        let proxied = [(); PROXIES].map(|()| (free_addr(), free_addr()));
        let mut fronts = String::new();
        let mut backs = String::new();
        let mut protocols = String::new();
        for (index, (front, back)) in proxied.iter().enumerate() {
            fronts += &format!("PROXIED{index}://{front},");
            backs += &format!("PROXIED{index}://{back},");
            protocols += &format!("PROXIED{index}:PLAINTEXT,");
        }
        let [sasl_front, sasl_back] = [(); 2].map(|()| free_addr());
        let certs = Certs::generate();
        let home = dir.display();
        let [ca, cert, key] = certs.pems();
        fs::write(dir.join("keystore.pem"), [key, cert].concat()).unwrap();
        fs::write(dir.join("ca.pem"), ca).unwrap();
        let listeners =
            format!("PLAINTEXT://{addr},SSL://{tls},SASL_PLAINTEXT://{sasl},SASL_SSL://{sasl_tls}");
        let mut properties = format!(
            "process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners={listeners},{backs}GUARDED://{sasl_back},ALIASED://{aliased},\
                CONTROLLER://{controller}
            advertised.listeners={listeners},{fronts}GUARDED://{sasl_front},ALIASED://{alias}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,\
                SASL_SSL:SASL_SSL,{protocols}GUARDED:SASL_PLAINTEXT,ALIASED:SASL_PLAINTEXT,\
                CONTROLLER:PLAINTEXT
            log.dirs={home}/data
            ssl.keystore.type=PEM
            ssl.keystore.location={home}/keystore.pem
            ssl.truststore.type=PEM
            ssl.truststore.location={home}/ca.pem
            ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
            connections.max.reauth.ms=3600000
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            group.initial.rebalance.delay.ms=0
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=6000
            log.cleaner.dedupe.buffer.size=8388608
            log.cleaner.backoff.ms=500
            log.index.size.max.bytes=262144
            num.network.threads=1
            num.io.threads=2
            "
        );
        for listener in ["sasl_plaintext", "sasl_ssl", "guarded", "aliased"] {
            for (mechanism, module) in [
                ("plain", &*format!("plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\"")),
                ("scram-sha-256", "scram.ScramLoginModule required"),
                ("scram-sha-512", "scram.ScramLoginModule required"),
                (
                    "oauthbearer",
                    "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"b\"",
                ),
            ] {
                let name = format!("listener.name.{listener}.{mechanism}.sasl.jaas.config");
                properties += &format!("{name}=org.apache.kafka.common.security.{module};\n");
            }
        }
        if let Some((config, keytab)) = kerberos {
            fs::copy(config, dir.join("krb5.conf")).unwrap();
            properties += &format!(
                "sasl.kerberos.service.name=kafka
                listener.name.sasl_plaintext.sasl.enabled.mechanisms=GSSAPI
                listener.name.sasl_plaintext.gssapi.sasl.jaas.config=\
                    com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true \
                    storeKey=true keyTab={keytab:?} principal=\"{}@{REALM}\";
                ",
                kdc::BROKER
            );
        }
        fs::write(dir.join("server.properties"), properties).unwrap();
        let mut format = java("kafka.tools.StorageTool");
        format
            .args(["format", "--cluster-id", CLUSTER_ID, "--config"])
            .arg(dir.join("server.properties"));
        for bits in [256, 512] {
            format.arg(format!("--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"));
        }
        let output = format.output().expect("the Kafka tests need java");
        assert!(output.status.success(), "cannot format Kafka's storage: {output:?}");
        let process = Some(serve(&dir, addr));
        Self {
            addr,
            tls,
            sasl,
            sasl_tls,
            aliased,
            certs,
            proxied: proxied.map(|addrs| Arc::new(Mutex::new(addrs))),
            proxied_sasl: [Arc::new(Mutex::new((sasl_front, sasl_back)))],
            process,
            dir,
            janitor,
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// Starts the server, and returns once it names itself as a broker.
fn serve(dir: &std::path::Path, addr: SocketAddr) -> Process {
    let mut server = java("kafka.Kafka");
    server
        .env("JDK_JAVA_OPTIONS", format!("-Djava.security.krb5.conf={}/krb5.conf", dir.display()));
    let process = Process::spawn(server.arg(dir.join("server.properties")));
    let start = Instant::now();
    let probe = client::<BaseConsumer>(addr, &[]);
    while !probe
        .fetch_metadata(None, Duration::from_millis(500))
        .is_ok_and(|all| !all.brokers().is_empty())
    {
        process.assert_running();
        assert!(start.elapsed() < DEADLINE, "Kafka does not start");
        std::thread::sleep(Duration::from_millis(50));
    }
    process
}

pub(super) fn java(class: &str) -> Command {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache =
        variable("XDG_CACHE_HOME").unwrap_or_else(|| variable("HOME").unwrap().join(".cache"));
    let libs = cache.join("spanfeed/kafka/libs");
    assert!(libs.is_dir(), "Kafka is not installed: run scripts/install-kafka");
    let mut command = Command::new("java");
    command.args([
        "-Xms64m",
        "-Xmx512m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
    ]);
    command
        .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"])
        .arg(libs.join("*"))
        .arg(class);
    command
}
