//! Certificates for mutual TLS on loopback.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use tempfile::TempDir;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// A new authority and one certificate of it, good for servers and clients, as paths of PEM files.
#[derive(Clone, Debug)]
pub struct Certs {
    pub ca: String,
    pub cert: String,
    pub key: String,
    _dir: Arc<TempDir>,
}

impl Certs {
    pub fn generate() -> Self {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "spanfeed test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority_key = KeyPair::generate().unwrap();
        let ca = authority.self_signed(&authority_key).unwrap();

        let mut leaf =
            CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()]).unwrap();
        leaf.distinguished_name.push(DnType::CommonName, "spanfeed test");
        leaf.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate().unwrap();
        let cert = leaf.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap();

        let dir = TempDir::new().unwrap();
        Self {
            ca: write(dir.path(), "ca.pem", &ca.pem()),
            cert: write(dir.path(), "cert.pem", &cert.pem()),
            key: write(dir.path(), "key.pem", &key.serialize_pem()),
            _dir: Arc::new(dir),
        }
    }

    /// The flags for a source.
    pub fn flags(&self) -> [&str; 6] {
        ["--ca", &self.ca, "--cert", &self.cert, "--key", &self.key]
    }

    /// The parameters for a sink URI.
    pub fn query(&self) -> String {
        format!("ca-path={}&cert-path={}&key-path={}", self.ca, self.cert, self.key)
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
