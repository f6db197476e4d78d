//! Waiting for spawned tasks. A panic in one goes on in whoever waits for it.

use tokio::task::{JoinError, JoinSet};

pub async fn joined<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels a task that we still wait for.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// The next of `tasks` to end, or `None` if there are none. Safe to cancel.
pub async fn next_joined<T: 'static>(tasks: &mut JoinSet<T>) -> Option<T> {
    let ended = tasks.join_next().await?;
    Some(joined(std::future::ready(ended)).await)
}
