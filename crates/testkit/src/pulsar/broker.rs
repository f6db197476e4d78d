//! One standalone broker on loopback, from the jars that `scripts/install-pulsar` fetches. Apache's
//! Java client reads its topics.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use crate::folders::{remove_at_exit, server_dir};
use crate::{Authority, Certs, Process, eventually, free_addr, http};

/// Anyone may write to this namespace.
pub const OPEN: &str = "public/default";
/// The same, with deduplication.
pub const DEDUPLICATED: &str = "public/deduplicated";
/// Only [`USER`] may write to this one.
pub const PRIVATE: &str = "public/private";
/// The role of a basic login, of the client's certificate, and of tokens.
pub const USER: &str = "writer";
pub const PASSWORD: &str = "hunter2";

const ADMIN: &str = "admin";
/// Of [`PASSWORD`], as `htpasswd` writes it.
const PASSWORD_HASH: &str = "$apr1$spanfeed$U7.ypQRMwbfqkmASDGDdr.";
const START_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Broker {
    pub addr: SocketAddr,
    pub tls: SocketAddr,
    /// Of [`USER`], from the authority of the broker's own certificate.
    pub certs: Certs,
    web: SocketAddr,
    /// Where `Standalone.java` serves.
    client: SocketAddr,
    process: Option<Process>,
    dir: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub partition: u64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub properties: BTreeMap<String, String>,
}

impl Broker {
    /// The one broker of this process, which ends with it.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Broker> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// A broker of the caller's own.
    pub async fn start() -> Self {
        let dir = server_dir().keep();
        remove_at_exit(&dir);
        let [addr, tls, web, client] = [(); 4].map(|()| free_addr());
        let certs = Authority::new("pulsar test authority").issue(USER);
        let mut broker = Self { addr, tls, certs, web, client, process: None, dir };
        broker.write_settings();
        broker.restart().await;
        for namespace in [DEDUPLICATED, PRIVATE] {
            broker.admin(Method::PUT, &format!("namespaces/{namespace}"), json!({})).await;
        }
        for (namespace, role) in [(OPEN, "anonymous"), (DEDUPLICATED, "anonymous"), (PRIVATE, USER)]
        {
            let path = format!("namespaces/{namespace}/permissions/{role}");
            broker.admin(Method::POST, &path, json!(["produce"])).await;
        }
        let path = format!("namespaces/{DEDUPLICATED}/deduplication");
        broker.admin(Method::POST, &path, json!(true)).await;
        broker
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub async fn restart(&mut self) {
        self.kill();
        let process = Process::spawn(&mut self.command());
        let start = Instant::now();
        while TcpStream::connect(self.client).await.is_err() {
            process.assert_running();
            assert!(start.elapsed() < START_TIMEOUT, "Pulsar does not start");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.process = Some(process);
    }

    /// A full name that no other topic of this process has.
    pub fn topic(&self, namespace: &str, stem: &str) -> String {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        format!("persistent://{namespace}/{stem}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn uri(&self, topic: &str, query: &str) -> String {
        format!("pulsar://{}/{topic}?{query}", self.addr)
    }

    /// Returns its full name.
    pub async fn create_topic(&self, namespace: &str, stem: &str, partitions: u32) -> String {
        let topic = self.topic(namespace, stem);
        self.admin(Method::PUT, &topic_path(&topic, "/partitions"), json!(partitions)).await;
        topic
    }

    /// Brings a topic to `count` partitions.
    pub async fn add_partitions(&self, topic: &str, count: u32) {
        self.admin(Method::POST, &topic_path(topic, "/partitions"), json!(count)).await;
    }

    /// Of one that is not partitioned.
    pub async fn delete_topic(&self, topic: &str) {
        self.admin(Method::DELETE, &topic_path(topic, "?force=true"), Value::Null).await;
    }

    /// Closes a topic's producers, as a move to another broker does.
    pub async fn unload(&self, topic: &str) {
        self.admin(Method::PUT, &topic_path(topic, "/unload"), Value::Null).await;
    }

    /// Of one that is not partitioned.
    pub async fn stats(&self, topic: &str) -> Value {
        self.admin(Method::GET, &topic_path(topic, "/stats"), Value::Null).await
    }

    /// Of one that is not partitioned.
    pub async fn internal_stats(&self, topic: &str) -> Value {
        self.admin(Method::GET, &topic_path(topic, "/internalStats"), Value::Null).await
    }

    /// The full names of a namespace's topics, with each partition by itself.
    pub async fn topics(&self, namespace: &str) -> Vec<String> {
        let names = self.admin(Method::GET, &format!("persistent/{namespace}"), Value::Null).await;
        serde_json::from_value(names).unwrap()
    }

    /// All that a topic holds, one partition after another.
    pub async fn read(&self, topic: &str) -> Vec<Message> {
        let bytes =
            |text: &Value| Some(base64_simd::STANDARD.decode_to_vec(text.as_str()?).unwrap());
        let message = |fields: &Value| Message {
            partition: fields["partition"].as_u64().unwrap(),
            key: bytes(&fields["key"]),
            value: bytes(&fields["value"]),
            properties: serde_json::from_value(fields["properties"].clone()).unwrap(),
        };
        let messages = self.ask_client(&format!("read?{topic}")).await;
        messages.as_array().unwrap().iter().map(message).collect()
    }

    /// One of [`USER`].
    pub async fn token(&self, life_secs: u64) -> String {
        self.ask_client(&format!("token?{USER},{life_secs}")).await.as_str().unwrap().into()
    }

    async fn ask_client(&self, path: &str) -> Value {
        let url = format!("http://{}/{path}", self.client);
        eventually(&url, || async {
            let response = http().get(&url).send().await.map_err(|error| error.to_string())?;
            let is_success = response.status().is_success();
            let answer: Value = response.json().await.unwrap();
            if is_success { Ok(answer) } else { Err(answer.to_string()) }
        })
        .await
    }

    async fn admin(&self, method: Method, path: &str, body: Value) -> Value {
        let mut request = http()
            .request(method, format!("http://{}/admin/v2/{path}", self.web))
            .timeout(START_TIMEOUT)
            .basic_auth(ADMIN, Some(PASSWORD))
            .header("X-Pulsar-Auth-Method-Name", "basic");
        if !body.is_null() {
            request = request.json(&body);
        }
        let response = request.send().await.unwrap();
        let status = response.status();
        let text = response.text().await.unwrap();
        assert!(status.is_success(), "{path}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    fn write_settings(&self) {
        let users = format!("{ADMIN}:{PASSWORD_HASH}\n{USER}:{PASSWORD_HASH}\n");
        fs::write(self.dir.join("users"), users).unwrap();
        fs::write(self.dir.join("token-key"), [7; 32]).unwrap();
        let home = self.dir.display();
        let [port, tls_port, web_port] = [self.addr, self.tls, self.web].map(|addr| addr.port());
        let Certs { ca, cert, key, .. } = &self.certs;
        let providers = ["Token", "Basic", "Tls"]
            .map(|kind| {
                format!("org.apache.pulsar.broker.authentication.AuthenticationProvider{kind}")
            })
            .join(",");
        let settings = format!(
            "clusterName=standalone
            bindAddress=127.0.0.1
            advertisedAddress=127.0.0.1
            listeningInterface=lo
            allowLoopback=true
            brokerServicePort={port}
            brokerServicePortTls={tls_port}
            webServicePort={web_port}
            tlsCertificateFilePath={cert}
            tlsKeyFilePath={key}
            tlsTrustCertsFilePath={ca}
            authenticationEnabled=true
            authenticationProviders={providers}
            authenticationRefreshCheckSeconds=10
            basicAuthConf={home}/users
            tokenSecretKey=file://{home}/token-key
            anonymousUserRole=anonymous
            authorizationEnabled=true
            superUserRoles={ADMIN}
            brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationBasic
            brokerClientAuthenticationParameters={{\"userId\":\"{ADMIN}\",\"password\":\"{PASSWORD}\"}}
            managedLedgerDefaultEnsembleSize=1
            managedLedgerDefaultWriteQuorum=1
            managedLedgerDefaultAckQuorum=1
            defaultRetentionTimeInMinutes=-1
            defaultRetentionSizeInMB=-1
            defaultNumberOfNamespaceBundles=1
            brokerDeleteInactiveTopicsEnabled=false
            loadBalancerEnabled=false
            topicLevelPoliciesEnabled=false
            systemTopicEnabled=false
            "
        );
        fs::write(self.dir.join("standalone.conf"), settings).unwrap();
    }

    fn command(&self) -> Command {
        let home = installed();
        let mut command = Command::new("java");
        command.current_dir(&self.dir);
        command.args([
            "-Xmx768m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
        ]);
        for package in
            ["java.io", "java.lang", "java.nio", "java.util.zip", "sun.net", "sun.nio.ch"]
        {
            command.arg(format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
        }
        // RocksDB and Netty unpack their native code there, and a killed broker leaves it behind.
        command.arg(format!("-Djava.io.tmpdir={}", self.dir.display()));
        command.arg("-cp").arg(format!("{0}/classes:{0}/libs/*", home.display()));
        command.arg("Standalone").arg(self.client.port().to_string());
        command.args([
            "--config",
            "standalone.conf",
            "--no-functions-worker",
            "--no-stream-storage",
        ]);
        command.args(["--advertised-address", "127.0.0.1"]);
        command
    }
}

fn topic_path(topic: &str, rest: &str) -> String {
    topic.replace("://", "/") + rest
}

fn installed() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let cache = match variable("XDG_CACHE_HOME") {
        Some(cache) => PathBuf::from(cache),
        None => Path::new(&variable("HOME").unwrap()).join(".cache"),
    };
    let home = cache.join("spanfeed/pulsar");
    assert!(home.join("classes").is_dir(), "Pulsar is not installed: run scripts/install-pulsar");
    home
}
