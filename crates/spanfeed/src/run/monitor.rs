//! The port on which `run` serves its metrics and its health.

use std::path::PathBuf;

use spanfeed_api::monitor::{self, Health};
use spanfeed_api::shapes::Lock;
use spanfeed_api::{Admission, Credentials, Listener};
use spanfeed_core::Result;
use spanfeed_core::key::Readable;
use spanfeed_core::metrics::Metrics;
use spanfeed_engine::{Snapshot, Status};

use crate::args::PdArgs;

#[derive(clap::Args)]
pub struct MonitorArgs {
    /// Serve /metrics and /health here
    #[arg(long, value_name = "HOST:PORT")]
    addr: Option<String>,
    /// On --addr, admit only requests that carry the bearer token in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// On --addr, admit only clients whose certificate has one of these common names, or that of --cert
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    cert_allowed_cn: Vec<String>,
    /// Serve an --addr that is not loopback to anyone, with neither a token nor allowed names
    #[arg(long)]
    allow_unauthenticated: bool,
}

impl MonitorArgs {
    /// `None` without `--addr`.
    pub async fn listen(&self, pd: &PdArgs) -> Result<Option<Listener>> {
        let Some(address) = &self.addr else { return Ok(None) };
        let listener = Listener::bind(address, &self.admission(pd)).await;
        let listener = listener.map_err(|error| error.context("--addr"))?;
        tracing::info!("serving metrics and health on {}", listener.url());
        Ok(Some(listener))
    }

    fn admission(&self, pd: &PdArgs) -> Admission {
        let names = self.cert_allowed_cn.iter().map(|name| name.trim().to_owned());
        let allowed_names = Vec::from_iter(names.filter(|name| !name.is_empty()));
        let token_file = self.token_file.clone();
        // The certificate is there for PD, so a port that asks nothing of its clients stays plain.
        let is_guarded = token_file.is_some() || !allowed_names.is_empty();
        let credentials = if is_guarded && pd.cert.is_some() {
            let PdArgs { ca, cert, key, .. } = pd.clone();
            Credentials { ca, cert, key, token_file }
        } else {
            Credentials { token_file, ..Credentials::default() }
        };
        Admission { credentials, allowed_names, allow_unauthenticated: self.allow_unauthenticated }
    }
}

/// Serves until dropped.
pub async fn serve(listener: Listener, metrics: Metrics, status: Status) {
    monitor::serve(listener, metrics, move || health(&status)).await;
}

fn health(status: &Status) -> Health {
    let Snapshot { checkpoint, resolved, lag, copied } = status.snapshot();
    let lock = status.blocker().map(|lock| Lock {
        key: Readable(&lock.key).to_string(),
        start_ts: lock.start_ts.to_string(),
        age_seconds: lock.age.as_secs_f64(),
    });
    let stall = status.stall();
    Health { checkpoint, resolved, lag_seconds: lag.as_secs_f64(), copied, lock, stall }
}
