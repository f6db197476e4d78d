//! Certificates for mutual TLS on loopback.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use tempfile::TempDir;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// An authority and one certificate of it, good for servers and clients, as paths of PEM files.
#[derive(Clone, Debug)]
pub struct Certs {
    pub ca: String,
    pub cert: String,
    pub key: String,
    _dir: Arc<TempDir>,
}

/// Issues certificates under common names of the test's choosing.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    root: String,
    /// From this authority up to the root, which is left out.
    chain: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let params = Self::params(name);
        let key = KeyPair::generate().unwrap();
        let root = params.self_signed(&key).unwrap().pem();
        Self { issuer: Issuer::new(params, key), root, chain: String::new() }
    }

    pub fn delegate(&self, name: &str) -> Self {
        let params = Self::params(name);
        let key = KeyPair::generate().unwrap();
        let chain = params.signed_by(&key, &self.issuer).unwrap().pem() + &self.chain;
        Self { issuer: Issuer::new(params, key), root: self.root.clone(), chain }
    }

    pub fn issue(&self, name: &str) -> Certs {
        let mut leaf =
            CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()]).unwrap();
        leaf.distinguished_name.push(DnType::CommonName, name);
        leaf.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate().unwrap();
        let chain = leaf.signed_by(&key, &self.issuer).unwrap().pem() + &self.chain;

        let dir = TempDir::new().unwrap();
        Certs {
            ca: write(dir.path(), "ca.pem", &self.root),
            cert: write(dir.path(), "cert.pem", &chain),
            key: write(dir.path(), "key.pem", &key.serialize_pem()),
            _dir: Arc::new(dir),
        }
    }

    /// An HTTP client that trusts the root and presents no certificate.
    pub fn anonymous_http(&self) -> reqwest::Client {
        let root = reqwest::Certificate::from_pem(self.root.as_bytes()).unwrap();
        crate::net::http_builder().tls_certs_only([root]).build().unwrap()
    }

    fn params(name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
    }
}

impl Certs {
    pub fn generate() -> Self {
        Authority::new("spanfeed test authority").issue("spanfeed test")
    }

    /// The flags for a source.
    pub fn flags(&self) -> [&str; 6] {
        ["--ca", &self.ca, "--cert", &self.cert, "--key", &self.key]
    }

    /// The parameters for a sink URI.
    pub fn query(&self) -> String {
        format!("ca-path={}&cert-path={}&key-path={}", self.ca, self.cert, self.key)
    }

    /// An HTTP client that trusts the authority and presents the certificate.
    pub fn http(&self) -> reqwest::Client {
        let [ca, cert, key] = self.pems();
        let identity = reqwest::Identity::from_pem(&[key, cert].concat()).unwrap();
        let authority = reqwest::Certificate::from_pem(&ca).unwrap();
        crate::net::http_builder().tls_certs_only([authority]).identity(identity).build().unwrap()
    }

    /// The contents of the authority's certificate, the certificate and its key.
    pub(crate) fn pems(&self) -> [Vec<u8>; 3] {
        [&self.ca, &self.cert, &self.key].map(|path| fs::read(path).unwrap())
    }

    pub(crate) fn client_config(&self) -> ClientTlsConfig {
        let [ca, cert, key] = self.pems();
        ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(ca))
            .identity(Identity::from_pem(cert, key))
    }
}

fn write(dir: &Path, name: &str, pem: &str) -> String {
    let path = dir.join(name);
    fs::write(&path, pem).unwrap();
    path.to_str().unwrap().to_owned()
}
