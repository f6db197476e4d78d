//! A stage of a pass, in a task of its own.

use spanfeed_core::task::next_joined;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Dropping it aborts the task.
pub(crate) struct StageTask<E> {
    task: JoinSet<StageEnd<E>>,
    stop: CancellationToken,
    is_mid_transaction: bool,
}

pub(crate) struct StageEnd<E> {
    /// `None` if it was stopped.
    pub error: Option<E>,
    /// It may have sent only a part of a transaction, and then no barrier or `Begin` must follow.
    pub is_mid_transaction: bool,
}

impl<E: Send + 'static> StageTask<E> {
    /// `run` is given the token that stops the stage.
    pub fn spawn<F>(run: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = StageEnd<E>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let mut task = JoinSet::new();
        task.spawn(run(stop.clone()));
        Self { task, stop, is_mid_transaction: false }
    }

    /// Waits for the stage to fail. Safe to cancel.
    pub async fn failure(&mut self) -> E {
        match self.join().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    /// Afterwards the stage sends nothing more. Returns [`StageEnd::is_mid_transaction`].
    pub async fn stop(&mut self) -> bool {
        self.stop.cancel();
        self.join().await;
        self.is_mid_transaction
    }

    async fn join(&mut self) -> Option<E> {
        let end = next_joined(&mut self.task).await?;
        self.is_mid_transaction = end.is_mid_transaction;
        end.error
    }
}
