//! TLS to the brokers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use spanfeed_core::{Error, Result};
use tokio_rustls::TlsConnector;

use crate::config::PulsarConfig;
use crate::login::{Login, path, read_credentials};

pub struct TlsFiles {
    /// Without it, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    /// `None` if the URI's scheme has no TLS.
    pub fn read(config: &PulsarConfig, login: &Login, has_tls: bool) -> Result<Option<Self>> {
        let ca = path(&config.tls_trust_certs_file_path);
        let identity = match (path(&config.tls_certificate_file), path(&config.tls_key_file_path)) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => {
                return Err(Error::invalid(
                    "give tls-certificate-file and tls-key-file-path together",
                ));
            }
        };
        let identity = match login {
            Login::Certificate { cert, key } => Some((cert.clone(), key.clone())),
            _ => identity,
        };
        if !has_tls && (ca.is_some() || identity.is_some()) {
            return Err(Error::invalid(
                "certificates do not turn TLS on: write pulsar+ssl://, or leave them out",
            ));
        }
        Ok(has_tls.then_some(Self { ca, identity }))
    }

    /// Reads the files anew, so that a renewed certificate serves from the next connection on.
    pub fn connector(&self) -> Result<TlsConnector> {
        #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("ring has TLS 1.2 and 1.3")
            .with_root_certificates(self.roots()?);
        let config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((cert, key)) => {
                let misfit = |error| {
                    let [cert, key] = [cert, key].map(|path| path.display());
                    Error::invalid(format!(
                        "the key {key} does not fit the certificate {cert}: {error}"
                    ))
                };
                builder
                    .with_client_auth_cert(certificates(cert)?, private_key(key)?)
                    .map_err(misfit)?
            }
        };
        Ok(Arc::new(config).into())
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        let Some(ca) = &self.ca else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            return Ok(roots);
        };
        for certificate in certificates(ca)? {
            roots.add(certificate).map_err(|error| {
                Error::invalid(format!("{} holds a bad certificate: {error}", ca.display()))
            })?;
        }
        Ok(roots)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read_credentials(path)?;
    let chain = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| Error::invalid(format!("{} holds no PEM certificate", path.display())))
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read_credentials(path)?).map_err(|_| {
        Error::invalid(format!("{} holds no unencrypted PEM private key", path.display()))
    })
}
