//! Azurite, Microsoft's emulator of Azure's Blob service.

use std::path::PathBuf;
use std::process::Command;

use base64_simd::STANDARD;
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::tls13::OkmBlock;
use tempfile::TempDir;

use crate::{Process, eventually, free_addr, http};

const ACCOUNT: &str = "tester";
const KEY: &str = "c2VjcmV0";

/// It has one container, named `bucket`. Dropping it stops the server.
pub struct Azurite {
    pub endpoint: String,
    _process: Process,
    _dir: TempDir,
}

impl Azurite {
    /// Starts the one that `scripts/install-azurite` has installed.
    pub async fn start() -> Self {
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
        let program = cache.join("spanfeed/azurite/node_modules/.bin/azurite-blob");
        assert!(program.exists(), "{} is missing; run scripts/install-azurite", program.display());
        let addr = free_addr();
        let dir = TempDir::new().unwrap();
        let mut command = Command::new(program);
        command.current_dir(dir.path());
        command.args(["--blobHost", "127.0.0.1", "--blobPort", &addr.port().to_string()]);
        command.args(["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]);
        command.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"));
        let process = Process::spawn(&mut command);
        let azurite = Self { endpoint: format!("http://{addr}"), _process: process, _dir: dir };
        eventually("Azurite to make a container", || async {
            azurite._process.assert_running();
            http().put(azurite.container_url()).send().await?.error_for_status()
        })
        .await;
        azurite
    }

    /// With the account's key. `endpoint` is this server's, or that of a proxy before it.
    pub fn uri(endpoint: &str, folder: &str) -> String {
        format!("{}&account-key={KEY}", uri_without_secret(endpoint, folder))
    }

    /// The same with a shared access signature.
    pub fn sas_uri(endpoint: &str, folder: &str) -> String {
        let token = sas().replace('%', "%25").replace('&', "%26");
        format!("{}&sas-token={token}", uri_without_secret(endpoint, folder))
    }

    /// The service's XML, with each blob's name and tier.
    pub async fn listing(&self) -> String {
        let answer = http().get(self.container_url() + "&comp=list").send().await.unwrap();
        answer.error_for_status().unwrap().text().await.unwrap()
    }

    fn container_url(&self) -> String {
        format!("{}/{ACCOUNT}/bucket?restype=container&{}", self.endpoint, sas())
    }
}

fn uri_without_secret(endpoint: &str, folder: &str) -> String {
    format!("azure://bucket/{folder}?endpoint={endpoint}/{ACCOUNT}&account-name={ACCOUNT}")
}

/// A signature for the whole account, as a query.
fn sas() -> String {
    let rights = "rwdlc";
    let expiry = "9999-01-01";
    let version = "2019-12-12";
    let signed = format!("{ACCOUNT}\n{rights}\nb\nsco\n\n{expiry}\n\n\n{version}\n");
    // HMAC-SHA256, as a cipher suite has it.
    let hmac = TLS13_AES_128_GCM_SHA256.tls13().unwrap().hkdf_provider;
    let key = OkmBlock::new(&STANDARD.decode_to_vec(KEY).unwrap());
    let signature = STANDARD.encode_to_string(hmac.hmac_sign(&key, signed.as_bytes()));
    let signature = signature.replace('+', "%2B");
    format!("sv={version}&ss=b&srt=sco&sp={rights}&se={expiry}&sig={signature}")
}
