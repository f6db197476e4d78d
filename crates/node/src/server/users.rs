//! Checks a client's password by logging in to the source's TiDB with it.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use spanfeed_api::{Login, Users};
use spanfeed_cluster::tidb;
use spanfeed_core::{Error, ErrorKind, Mode, Result, Uri};
use spanfeed_sink::{Connectors, Options};
use spanfeed_tikv::Pd;

pub struct TidbUsers {
    allowed: Vec<String>,
    pd: Pd,
    connectors: Connectors,
}

impl TidbUsers {
    /// `None` if the node requires no user.
    pub fn required(
        allowed: &[String],
        pd: &Pd,
        connectors: &Connectors,
    ) -> Option<Arc<dyn Users>> {
        if allowed.is_empty() {
            return None;
        }
        let allowed = allowed.to_vec();
        Some(Arc::new(Self { allowed, pd: pd.clone(), connectors: connectors.clone() }))
    }

    async fn log_in(&self, login: &Login) -> Result<()> {
        // An empty name would log in as root.
        if login.user.is_empty() || !self.allowed.contains(&login.user) {
            return Err(Error::invalid("The user is not allowed."));
        }
        let user = utf8_percent_encode(&login.user, NON_ALPHANUMERIC);
        let password = utf8_percent_encode(&login.password, NON_ALPHANUMERIC);
        let mut failure = Error::unavailable("the source has no running TiDB to ask");
        for address in tidb::server_addresses(&self.pd).await? {
            let uri: Uri = format!("tidb://{user}:{password}@{address}/").parse()?;
            let connector = self.connectors.find(&uri)?;
            match connector.connect(&Options::new(uri, Mode::Table), None).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => failure = error,
                outcome => return outcome.map(drop),
            }
        }
        Err(failure)
    }
}

impl Users for TidbUsers {
    fn admit<'a>(&'a self, login: &'a Login) -> BoxFuture<'a, Result<(), String>> {
        async { self.log_in(login).await.map_err(|error| error.to_string()) }.boxed()
    }
}
