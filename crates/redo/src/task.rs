//! Work that ends with its owner.

pub(crate) use tokio_util::task::AbortOnDropHandle as Task;

/// Runs `work` beside the caller, for no longer than the caller keeps the task.
pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Task::new(tokio::spawn(work))
}
