//! What every handler is given.

use std::sync::Arc;

use crate::{Backend, Client, Command, Failure, TableBackend};

#[derive(Clone)]
pub(crate) struct ApiState {
    pub backend: Arc<dyn Backend>,
    pub tables: Arc<dyn TableBackend>,
    pub client: Client,
    set_log_level: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl ApiState {
    pub fn new(
        backend: Arc<dyn Backend>,
        tables: Arc<dyn TableBackend>,
        client: Client,
        set_log_level: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { backend, tables, client, set_log_level: Arc::new(set_log_level) }
    }

    /// A command runs to its end even if its client hangs up, so that it leaves nothing half done.
    pub async fn execute(&self, command: Command) -> Result<(), Failure> {
        let backend = self.backend.clone();
        let outcome = tokio::spawn(async move { backend.execute(command).await }).await;
        outcome.unwrap_or_else(|error| Err(Failure::internal("ErrInternalServerError", error)))
    }

    pub fn set_log_level(&self, level: &str) -> Result<(), Failure> {
        if !(self.set_log_level)(level) {
            return Err(Failure::parameter(format!("fail to change log level: {level}")));
        }
        Ok(())
    }
}
