//! Certificates for outgoing connections.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use spanfeed_core::{Error, Result, text_file};

/// A CA to trust and, for mutual TLS, our certificate and key. The files are read again for each
/// connection, so they can be replaced without a restart.
#[derive(Clone)]
pub struct Tls {
    ca: PathBuf,
    identity: Option<(PathBuf, PathBuf)>,
    /// Serves while the files are in the middle of being replaced.
    last_good: Arc<Mutex<ClientConfig>>,
}

impl Tls {
    /// TLS is on exactly when there is a CA.
    pub fn load(
        ca: Option<&Path>,
        cert: Option<&Path>,
        key: Option<&Path>,
    ) -> Result<Option<Self>> {
        let (ca, identity) = match (ca, cert, key) {
            (None, None, None) => return Ok(None),
            (Some(ca), None, None) => (ca, None),
            (Some(ca), Some(cert), Some(key)) => (ca, Some((cert.into(), key.into()))),
            (None, ..) => return Err(Error::invalid("a certificate or key needs a CA too")),
            _ => return Err(Error::invalid("a certificate and its key must be given together")),
        };
        install_provider();
        let last_good = Arc::new(Mutex::new(read_config(ca, identity.as_ref())?));
        Ok(Some(Self { ca: ca.into(), identity, last_good }))
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut last_good = self.last_good.lock().expect("no panic under this lock");
        match read_config(&self.ca, self.identity.as_ref()) {
            Ok(config) => *last_good = config,
            Err(error) => tracing::warn!(%error, "keeping the certificates last read"),
        }
        last_good.clone()
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn install_provider() {
    // An error means that a provider is installed already, which serves as well.
    let _ = provider().install_default();
}

fn read_config(ca: &Path, identity: Option<&(PathBuf, PathBuf)>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(ca)? {
        roots.add(certificate).map_err(|error| {
            Error::invalid(format!("{} holds a bad certificate: {error}", ca.display()))
        })?;
    }
    let builder = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions();
    let builder = builder.expect("ring has TLS 1.2 and 1.3").with_root_certificates(roots);
    let Some((cert, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = certificates(cert)?;
    let cert_name = cert.display();
    let key_name = key.display();
    let secret = PrivateKeyDer::from_pem_slice(&credentials(key)?)
        .map_err(|_| Error::invalid(format!("{key_name} holds no unencrypted PEM private key")))?;
    builder.with_client_auth_cert(chain, secret).map_err(|error| {
        Error::invalid(format!(
            "the key {key_name} does not fit the certificate {cert_name}: {error}"
        ))
    })
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(&credentials(path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| Error::invalid(format!("{} holds no PEM certificate", path.display())))
}

fn credentials(path: &Path) -> Result<Vec<u8>> {
    Ok(text_file::credentials(&text_file::read(path.display(), File::open(path))?))
}
