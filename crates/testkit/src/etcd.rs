//! A real etcd, alone on loopback or inside a real PD, seen through its JSON gateway.

use std::collections::BTreeMap;
use std::process::Command;

use base64_simd::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::folders::server_dir;
use crate::{Certs, Process, eventually, free_addr, http};

/// Dropping it stops the server, if it started one.
pub struct Etcd {
    urls: Vec<String>,
    client: reqwest::Client,
    server: Option<(Process, TempDir)>,
}

/// What etcd keeps under one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub value: String,
    /// How many times the key has been written since it was created.
    pub version: u64,
    /// 0 for none.
    pub lease: u64,
}

impl Etcd {
    /// Starts the `etcd` on the `PATH`, and returns once it serves.
    pub async fn start() -> Self {
        let [url, peer] = [(); 2].map(|()| format!("http://{}", free_addr()));
        let dir = server_dir();
        let mut command = Command::new("etcd");
        assert!(
            Command::new("etcd").arg("--version").output().is_ok(),
            "the cluster tests need etcd (Debian: etcd-server)"
        );
        command.arg("--data-dir").arg(dir.path().join("data"));
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.args(["--name", "test", "--initial-cluster", &format!("test={peer}")]);
        command.args(["--heartbeat-interval", "50", "--election-timeout", "500"]);
        command.args(["--logger", "zap", "--log-level", "error"]);
        let server = Some((Process::spawn(&mut command), dir));
        let etcd = Self { urls: vec![url], client: http().clone(), server };
        etcd.revision().await;
        etcd
    }

    /// The etcd that real PD members serve at `urls`.
    pub(crate) fn inside_pd(urls: Vec<String>, tls: Option<&Certs>) -> Self {
        Self { urls, client: tls.map_or_else(|| http().clone(), Certs::http), server: None }
    }

    /// A comma list, as `--etcd` takes it.
    pub fn url(&self) -> String {
        self.urls.join(",")
    }

    /// # Panics
    /// If this etcd is PD's.
    pub fn process(&self) -> &Process {
        &self.server.as_ref().expect("this etcd is part of PD").0
    }

    /// Every key that begins with `prefix`, read at one revision.
    pub async fn read(&self, prefix: &str) -> BTreeMap<String, Stored> {
        let end = [prefix.as_bytes(), &[0xff]].concat();
        let range = json!({"key": encode(prefix), "range_end": encode(end)});
        let answer = self.call("kv/range", range).await;
        let entry = |pair: &Value| {
            let version = number(&pair["version"]);
            let lease = number(&pair["lease"]);
            (decode(&pair["key"]), Stored { value: decode(&pair["value"]), version, lease })
        };
        answer["kvs"].as_array().into_iter().flatten().map(entry).collect()
    }

    pub async fn put(&self, key: &str, value: &str) {
        self.call("kv/put", json!({"key": encode(key), "value": encode(value)})).await;
    }

    /// Writes them all at one revision.
    pub async fn put_all(&self, pairs: &[(String, &str)]) {
        let put = |(key, value): &(String, &str)| json!({"request_put": {"key": encode(key), "value": encode(value)}});
        self.call("kv/txn", json!({"success": Vec::from_iter(pairs.iter().map(put))})).await;
    }

    pub async fn delete(&self, key: &str) {
        self.call("kv/deleterange", json!({"key": encode(key)})).await;
    }

    /// Grows by one with each write. Inside PD it counts PD's own too, which are about one a second.
    pub async fn revision(&self) -> u64 {
        number(&self.call("kv/range", json!({"key": encode("/")})).await["header"]["revision"])
    }

    /// The writes that the keys under `prefix` have had. Those of a deleted key no longer count.
    pub async fn writes(&self, prefix: &str) -> u64 {
        self.read(prefix).await.values().map(|stored| stored.version).sum()
    }

    /// Drops all history, as PD does from time to time, and returns the bytes that the database still uses.
    pub async fn compact(&self) -> u64 {
        let revision = self.revision().await.to_string();
        self.call("kv/compaction", json!({"revision": revision, "physical": true})).await;
        number(&self.call("maintenance/status", json!({})).await["dbSizeInUse"])
    }

    /// Ends a lease at once, as if it had run out.
    pub async fn revoke(&self, lease: u64) {
        self.call("lease/revoke", json!({"ID": lease.to_string()})).await;
    }

    /// Asks every member at once, because some may be dead or frozen.
    async fn call(&self, method: &str, request: Value) -> Value {
        let ask = async |url| {
            let answer = self.client.post(format!("{url}/v3/{method}")).json(&request).send();
            let answer = answer.await.map_err(|error| error.to_string())?;
            let answer: Value = answer.json().await.map_err(|error| error.to_string())?;
            let gone = answer["message"].as_str().is_some_and(|m| m.ends_with("lease not found"));
            if answer["header"].is_object() || gone { Ok(answer) } else { Err(answer.to_string()) }
        };
        let any = || futures::future::select_ok(self.urls.iter().map(|url| Box::pin(ask(url))));
        eventually(&format!("etcd's {method}"), any).await.0
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode_to_string(bytes)
}

/// The gateway leaves out what is empty or zero.
fn decode(text: &Value) -> String {
    let bytes = STANDARD.decode_to_vec(text.as_str().unwrap_or_default()).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn number(text: &Value) -> u64 {
    text.as_str().map_or(0, |text| text.parse().unwrap())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn writes_are_counted_and_a_revoked_lease_takes_its_keys() {
        let etcd = Etcd::start().await;
        let before = etcd.revision().await;
        let lease = etcd.call("lease/grant", json!({"TTL": 600})).await["ID"].clone();
        etcd.call("kv/put", json!({"key": encode("/a/leased"), "lease": lease})).await;
        etcd.put("/a/plain", "1").await;
        etcd.put("/b", "2").await;
        assert_eq!(etcd.revision().await, before + 3);
        etcd.revoke(etcd.read("/a/").await["/a/leased"].lease).await;
        let plain = Stored { value: "1".into(), version: 1, lease: 0 };
        assert_eq!(etcd.read("/a/").await, [("/a/plain".to_owned(), plain)].into());
    }
}
