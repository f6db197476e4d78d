//! Gives each span the secrets that its feed names.

use std::sync::Arc;

use futures::future::BoxFuture;
use spanfeed_cluster::{Runner, SpanTask};
use spanfeed_core::{Error, ErrorKind, Result};
use spanfeed_sink::Connectors;

use crate::secrets::{Secrets, redact};

/// Secrets are read at each start of a span, so a span that fails to log in gets the new password.
pub struct SecretRunner {
    pub inner: Arc<dyn Runner>,
    pub secrets: Secrets,
    pub connectors: Connectors,
}

impl Runner for SecretRunner {
    fn run(self: Arc<Self>, task: SpanTask) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let feed = Arc::new(self.secrets.reveal(&task.feed, &self.connectors)?);
            let outcome = self.inner.clone().run(SpanTask { feed, ..task }).await;
            // The error goes to etcd, and from there into replies.
            outcome.map_err(redacted)
        })
    }
}

fn redacted(error: Error) -> Error {
    let message = redact(&error.to_string());
    match error.kind() {
        ErrorKind::Unavailable => Error::unavailable(message),
        ErrorKind::Invalid => Error::invalid(message),
        ErrorKind::Lost => Error::lost(message),
    }
}
