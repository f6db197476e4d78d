//! How to reach the source.

use std::path::PathBuf;

use spanfeed_core::Result;
use spanfeed_tikv::{Network, Pd, Tls};

/// The source's PD members, and the files for TLS.
#[derive(Clone, Debug)]
pub struct PdConfig {
    /// As `host:port` or URLs.
    pub endpoints: Vec<String>,
    /// Turns TLS on.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl PdConfig {
    pub fn without_tls(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let endpoints = endpoints.into_iter().map(Into::into).collect();
        Self { endpoints, ca: None, cert: None, key: None }
    }

    pub async fn connect(&self) -> Result<Pd> {
        let connect = async {
            let tls = Tls::load(self.ca.as_deref(), self.cert.as_deref(), self.key.as_deref())?;
            Pd::connect(&self.endpoints, Network::shared(tls)).await
        };
        connect.await.map_err(|error| error.context("source"))
    }
}
