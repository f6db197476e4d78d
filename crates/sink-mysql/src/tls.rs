//! TLS to the target.

use std::path::PathBuf;

use mysql_async::{ClientIdentity, SslOpts};
use spanfeed_core::{Result, Uri};
use spanfeed_storage::read_pem;

/// The files may be on another machine, so nothing reads them before a connection is made.
#[derive(Clone)]
pub(crate) struct Tls {
    ca: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub fn of(uri: &Uri) -> Result<Option<Self>> {
        let [ca, cert, key] =
            ["ssl-ca", "ssl-cert", "ssl-key"].map(|name| uri.get(name).map(PathBuf::from));
        if cert.is_some() != key.is_some() {
            return Err(uri.error("ssl-cert and ssl-key must be given together"));
        }
        let is_on = ca.is_some() || cert.is_some() || uri.scheme().ends_with("+ssl");
        Ok(is_on.then(|| Self { ca, identity: cert.zip(key) }))
    }

    pub fn options(&self) -> Result<SslOpts> {
        spanfeed_storage::choose_tls_provider();
        let mut options = SslOpts::default().with_disable_built_in_roots(self.ca.is_some());
        if let Some(ca) = &self.ca {
            options = options.with_root_certs(vec![read_pem(ca)?.into()]);
        }
        if let Some((cert, key)) = &self.identity {
            let identity = ClientIdentity::new(read_pem(cert)?.into(), read_pem(key)?.into());
            options = options.with_client_identity(Some(identity));
        }
        Ok(options)
    }
}
