//! The program's threads.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

/// Past this many, threads cost more memory than they bring speed.
const THREADS_MAX: usize = 8;
/// Threads for blocking calls take turns, so under tokio's 10 s a few calls a second keep all that a burst has started.
const BLOCKING_THREAD_IDLE_MAX: Duration = Duration::from_millis(250);

pub fn start() -> Runtime {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX);
    crate::cli::allocator::limit_arenas(threads + 1);
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_keep_alive(BLOCKING_THREAD_IDLE_MAX)
        .enable_all()
        .build();
    runtime.expect("the system can start a few threads")
}
