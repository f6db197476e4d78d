//! Connections, with or without TLS.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use spanfeed_core::{Error, Result, causes};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// What a peer may send on one stream before we read it.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const PEM_BYTES_MAX: u64 = 4 << 20;

/// Makes connections. A simulation can supply its own.
pub trait Connector: Send + Sync {
    /// A channel to `host:port` that connects on first use, and again after a failure.
    fn channel(&self, address: &str, server: Server) -> Result<Channel>;

    fn tls(&self) -> Option<&Tls>;
}

#[derive(Clone, Copy, Debug)]
pub enum Server {
    Pd,
    Store,
}

/// Real sockets.
pub struct Network {
    tls: Option<Tls>,
}

/// A CA to trust and, for mutual TLS, our certificate and key. All are PEM, and checked.
pub struct Tls {
    ca: Vec<u8>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Network {
    pub fn shared(tls: Option<Tls>) -> Arc<dyn Connector> {
        // An error means that a provider is installed already, which serves as well.
        let _ = crypto().install_default();
        Arc::new(Self { tls })
    }
}

impl Connector for Network {
    fn channel(&self, address: &str, server: Server) -> Result<Channel> {
        let invalid = |error: tonic::transport::Error| {
            Error::invalid(format!("cannot use the address {address:?}: {}", causes(&error)))
        };
        // Pings are the only way to notice a frozen server. PD hangs up on frequent ones.
        let ping_interval = Duration::from_secs(match server {
            Server::Pd => 10,
            Server::Store => 2,
        });
        let mut endpoint = Endpoint::from_shared(format!("{}://{address}", scheme(self.tls())))
            .map_err(invalid)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(ping_interval)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            // Far above any one stream's window, so that a paused stream holds up no other.
            .initial_connection_window_size(STREAM_WINDOW_BYTES * 64);
        if let Some(tls) = &self.tls {
            let mut config = ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(&tls.ca))
                .assume_http2(true)
                .timeout(CONNECT_TIMEOUT);
            if let Some((cert, key)) = &tls.identity {
                config = config.identity(Identity::from_pem(cert, key));
            }
            endpoint = endpoint.tls_config(config).map_err(invalid)?;
        }
        Ok(endpoint.connect_lazy())
    }

    fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }
}

impl Tls {
    /// TLS is on exactly when there is a CA.
    pub fn load(
        ca: Option<&Path>,
        cert: Option<&Path>,
        key: Option<&Path>,
    ) -> Result<Option<Self>> {
        let identity = match (ca, cert, key) {
            (_, None, None) => None,
            (Some(_), Some(cert), Some(key)) => Some(load_identity(cert, key)?),
            (None, ..) => return Err(Error::invalid("a certificate or key needs a CA too")),
            _ => return Err(Error::invalid("a certificate and its key must be given together")),
        };
        let Some(path) = ca else { return Ok(None) };
        let ca = read_pem(path)?;
        for certificate in certificates(&ca, path)? {
            rustls::RootCertStore::empty().add(certificate).map_err(|error| {
                Error::invalid(format!("{} holds a bad certificate: {error}", path.display()))
            })?;
        }
        Ok(Some(Self { ca, identity }))
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
)]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn scheme(tls: Option<&Tls>) -> &'static str {
    if tls.is_some() { "https" } else { "http" }
}

/// A client for PD's HTTP API that trusts, and is trusted as, the gRPC connections are.
pub(crate) fn http_client(tls: Option<&Tls>) -> reqwest::Result<reqwest::Client> {
    let roots = tls.map(|tls| reqwest::Certificate::from_pem_bundle(&tls.ca)).transpose()?;
    let mut builder =
        reqwest::Client::builder().no_proxy().tls_certs_only(roots.unwrap_or_default());
    if let Some((cert, key)) = tls.and_then(|tls| tls.identity.as_ref()) {
        builder = builder.identity(reqwest::Identity::from_pem(&[cert, &b"\n"[..], key].concat())?);
    }
    builder.build()
}

fn load_identity(cert_path: &Path, key_path: &Path) -> Result<(Vec<u8>, Vec<u8>)> {
    let (cert, key) = (read_pem(cert_path)?, read_pem(key_path)?);
    let (cert_name, key_name) = (cert_path.display(), key_path.display());
    let chain = certificates(&cert, cert_path)?;
    let secret = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| Error::invalid(format!("{key_name} holds no unencrypted PEM private key")))?;
    CertifiedKey::from_der(chain, secret, &crypto()).map_err(|error| {
        Error::invalid(format!(
            "the key {key_name} does not fit the certificate {cert_name}: {error}"
        ))
    })?;
    Ok((cert, key))
}

fn certificates(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| Error::invalid(format!("{} holds no PEM certificate", path.display())))
}

/// The file without what editors add: a byte-order mark, indentation and carriage returns.
fn read_pem(path: &Path) -> Result<Vec<u8>> {
    use std::io::Read;
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(PEM_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))?;
    if bytes.len() as u64 > PEM_BYTES_MAX {
        return Err(Error::invalid(format!("{} is over 4 MiB: not a PEM file", path.display())));
    }
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    Ok(text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect::<Vec<_>>().join(&b'\n'))
}
